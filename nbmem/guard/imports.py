"""Notices new libraries, and tells when an import is under way: one that is cut short stays broken until a restart."""

import sys
import weakref
from collections.abc import Callable

from nbmem.guard.allocation_hooks.install import allocation_hooks


class ImportHook:
    """A finder that finds nothing."""

    def __init__(self, report: Callable[[bool], None]) -> None:
        self._report = report
        self._outermost: weakref.ref[object] | None = None

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def uninstall(self) -> None:
        self.forget()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def forget(self) -> None:
        self._outermost = None

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        allocation_hooks.hook_new_libraries()
        if self._outermost is None:
            # No hook is told of an import's end, but the module's lock lives just as long.
            reference = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {}).get(name)
            if reference is not None and (lock := reference()) is not None:
                self._outermost = weakref.ref(lock, self._ended)
                self._report(True)

    def _ended(self, _: object) -> None:
        self._outermost = None
        self._report(False)
