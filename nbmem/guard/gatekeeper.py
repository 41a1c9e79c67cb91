"""Puts a gate in front of each allocator as its library is imported, and lets a veto decide on large requests."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from nbmem.errors import contained, log
from nbmem.guard.allocators import ALLOCATORS, Slot
from nbmem.guard.gates import REFUSE, Gate, Question, address_of
from nbmem.guard.monitor.rules import margin_below
from nbmem.units import MIB

Veto = Callable[[int, FrameType | None], bool]


class Gatekeeper:
    """There is one for the life of the process, as there is one of each allocator. It is also an import hook."""

    def __init__(self) -> None:
        self._question = Question(self._answer)
        self._question_address = address_of(self._question)
        self._gates: dict[str, tuple[Gate, Slot]] = {}
        self._awaited = dict(ALLOCATORS)
        self._thresholds: dict[str, int] = {}
        self._refuses: Veto | None = None
        self._raise_later: Callable[[BaseException], None] | None = None
        self._next_unraisable_hook = sys.unraisablehook

    def install(self, refuses: Veto, raise_later: Callable[[BaseException], None]) -> None:
        self._refuses, self._raise_later = refuses, raise_later
        for gate, slot in self._gates.values():
            if slot.get() == gate.allocate:
                slot.set(gate.address)
        self._gate_new_libraries()
        if self._awaited and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def uninstall(self) -> None:
        self.disarm()
        self._refuses = self._raise_later = None
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for gate, slot in self._gates.values():
            if slot.get() == gate.address:  # otherwise tracemalloc or the like has wrapped the gate, and needs it
                slot.set(gate.allocate)

    def arm(self, limit: int) -> None:
        """Ask about requests that could leap over much of the margin, in a kernel that may use `limit` bytes."""
        # Python is in the middle of changing an object when it allocates, and other threads may run during the
        # question. No dict or set in a kernel that fits has a table of half the limit.
        arrays = max(margin_below(limit) // 4, 16 * MIB)
        self._thresholds = {"python": limit // 2, "numpy": arrays, "torch": arrays}
        if sys.unraisablehook != self._catch_lost_exception:
            self._next_unraisable_hook, sys.unraisablehook = sys.unraisablehook, self._catch_lost_exception
        for name, (gate, _) in self._gates.items():
            gate.arm(self._thresholds[name], self._question_address)

    def disarm(self) -> None:
        self._thresholds = {}
        for gate, _ in self._gates.values():
            gate.disarm()
        if sys.unraisablehook == self._catch_lost_exception:
            sys.unraisablehook = self._next_unraisable_hook

    def find_spec(self, *_: object, **__: object) -> None:
        """Find nothing. numpy and torch import more modules after their allocator, so this sees it arrive."""
        if self._awaited:
            self._gate_new_libraries()

    def _gate_new_libraries(self) -> None:
        for name, allocator in list(self._awaited.items()):
            try:
                if (slot := allocator.find()) is None or self._awaited.pop(name, None) is None:
                    continue
                gate = Gate(slot.get(), allocator.size_argument, allocator.failure)
                self._gates[name] = gate, slot
                slot.set(gate.address)
                if self._thresholds:
                    gate.arm(self._thresholds[name], self._question_address)
            except Exception:  # this runs inside the user's imports, and the monitor guards without a gate too
                self._awaited.pop(name, None)
                log.info("no gate for the allocator of %s", name, exc_info=True)

    def _answer(self, size: int) -> int:
        with contained("Checking a large allocation"):
            if self._refuses and self._refuses(size, sys._getframe().f_back):
                return REFUSE
        return 0

    def _catch_lost_exception(self, lost: Any) -> None:
        """An interrupt that lands in `_answer` cannot pass through C. It is raised again, with the gates open."""
        traceback = lost.exc_traceback
        if not traceback or traceback.tb_frame.f_code is not self._answer.__code__:
            self._next_unraisable_hook(lost)
        elif self._raise_later and threading.get_ident() == threading.main_thread().ident:
            self.disarm()
            self._raise_later(lost.exc_value.with_traceback(None))


gatekeeper = Gatekeeper()
