"""Puts a trampoline in front of each allocator as its library is imported, and passes large requests to a policy."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from nbmem.errors import contained, log
from nbmem.guard.allocation_hooks.locate import HOOK_TARGETS, FunctionPointer
from nbmem.guard.allocation_hooks.trampoline import REFUSE, SizeCheck, Trampoline, address_of
from nbmem.guard.monitor.rules import margin_below
from nbmem.units import MIB

Refuses = Callable[[int, FrameType | None], bool]


class AllocationHooks:
    """There is one for the life of the process, as there is one of each allocator."""

    def __init__(self) -> None:
        self._callback = SizeCheck(self._check)
        self._callback_address = address_of(self._callback)
        self._trampolines: dict[str, tuple[Trampoline, FunctionPointer]] = {}
        self._pending = dict(HOOK_TARGETS)
        self._thresholds: dict[str, int] = {}
        self._refuses: Refuses | None = None
        self._raise_later: Callable[[BaseException], None] | None = None
        self._next_unraisable_hook = sys.unraisablehook

    def install(self, refuses: Refuses, raise_later: Callable[[BaseException], None]) -> None:
        self._refuses, self._raise_later = refuses, raise_later
        for trampoline, pointer in self._trampolines.values():
            if pointer.get() == trampoline.allocate:
                pointer.set(trampoline.address)
        self.hook_new_libraries()

    def uninstall(self) -> None:
        self.disable()
        self._refuses = self._raise_later = None
        for trampoline, pointer in self._trampolines.values():
            if pointer.get() == trampoline.address:  # otherwise tracemalloc or the like has wrapped it, and needs it
                pointer.set(trampoline.allocate)

    def enable(self, limit: int) -> None:
        """Check the requests that could use up much of the margin, in a kernel that may use `limit` bytes."""
        # Python is in the middle of changing an object when it allocates, and other threads may run during the
        # check. No dict or set in a kernel that fits has a table of half the limit.
        arrays = max(margin_below(limit) // 4, 16 * MIB)
        self._thresholds = {"python": limit // 2, "numpy": arrays, "torch": arrays}
        if sys.unraisablehook != self._catch_lost_exception:
            self._next_unraisable_hook, sys.unraisablehook = sys.unraisablehook, self._catch_lost_exception
        for name, (trampoline, _) in self._trampolines.items():
            trampoline.enable(self._thresholds[name], self._callback_address)

    def disable(self) -> None:
        self._thresholds = {}
        for trampoline, _ in self._trampolines.values():
            trampoline.disable()
        if sys.unraisablehook == self._catch_lost_exception:
            sys.unraisablehook = self._next_unraisable_hook

    def hook_new_libraries(self) -> None:
        """For the start of every import. numpy and torch import more modules after they load their allocator."""
        if self._refuses is None:
            return
        for name, target in list(self._pending.items()):
            try:
                if (pointer := target.find()) is None or self._pending.pop(name, None) is None:
                    continue
                trampoline = Trampoline(pointer.get(), target.size_argument, target.failure)
                self._trampolines[name] = trampoline, pointer
                pointer.set(trampoline.address)
                if self._thresholds:
                    trampoline.enable(self._thresholds[name], self._callback_address)
            except Exception:  # this runs inside the user's imports, and the monitor guards without a hook too
                self._pending.pop(name, None)
                log.info("no hook for the allocator of %s", name, exc_info=True)

    def _check(self, size: int) -> int:
        with contained("Checking a large allocation"):
            if self._refuses and self._refuses(size, sys._getframe().f_back):
                return REFUSE
        return 0

    def _catch_lost_exception(self, lost: Any) -> None:
        """An interrupt that lands in `_check` cannot pass through C. It is raised again, with the hooks disabled."""
        traceback = lost.exc_traceback
        if not traceback or traceback.tb_frame.f_code is not self._check.__code__:
            self._next_unraisable_hook(lost)
        elif self._raise_later and threading.get_ident() == threading.main_thread().ident:
            self.disable()
            self._raise_later(lost.exc_value.with_traceback(None))


allocation_hooks = AllocationHooks()
