"""Decides whether one large allocation would take the kernel past its limit."""

import dataclasses
import linecache
import re
import threading
import time
from types import BuiltinFunctionType, FrameType
from typing import NamedTuple

from nbmem.guard.frames import is_beneath_user_code, package_of
from nbmem.guard.monitor.growth import KernelGrowth
from nbmem.guard.monitor.rules import must_stop
from nbmem.guard.monitor.shared_state import SharedState
from nbmem.probes.heap import trim_heap
from nbmem.probes.limits import LimitProbe
from nbmem.probes.procfs import Usage, kib_sum, read_file, unreclaimable
from nbmem.records import Limit

# Calls that reserve memory and may never touch most of it.
_RESERVING = re.compile(r"(new_)?empty\w*|ndarray|\w*Tensor|\w*Storage|resize_|read1?|recv\w*")
_FILL_WHAT_THEY_RESERVE = frozenset({"numpy", "pandas", "scipy", "sklearn"})
_SAME_CALL_SECONDS = 0.05
_FILLING_SECONDS = 1


class _Allocation(NamedTuple):
    """Memory that was handed out and not yet written, and the state of the kernel at that moment."""

    size: int
    held: int
    reserved: int
    time: float
    thread: int
    call: tuple[int, int]

    def unfilled_at(self, later: "_Allocation") -> int:
        """One call may allocate several results before it writes any, and so may several threads."""
        if later.thread == self.thread:
            overlaps = later.call == self.call and later.time - self.time < _SAME_CALL_SECONDS
        else:
            overlaps = later.time - self.time < _FILLING_SECONDS
        still_reserved = min(self.size, self.size + later.reserved - self.reserved)
        return max(0, still_reserved - max(0, later.held - self.held)) if overlaps else 0


class AllocationPolicy:
    """Checks the large requests of one cell."""

    def __init__(self, state: SharedState, limits: LimitProbe) -> None:
        self._state, self._limits = state, limits
        self._growth = KernelGrowth(state.start_private)
        self._last: _Allocation | None = None
        self._lock = threading.RLock()

    def limit_exceeded_by(self, size: int, caller: FrameType | None) -> Limit | None:
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        if caller is None or _only_reserves(caller) or (on_main_thread and not is_beneath_user_code(caller)):
            return None
        with self._lock:
            if self._check(size, caller) is None:
                return None
            trim_heap()  # what the user has freed may be all that is in the way, and malloc would have reused it
            return self._check(size, caller)

    def _check(self, size: int, caller: FrameType) -> Limit | None:
        status, call = read_file("/proc/self/status"), (id(caller), caller.f_lasti)
        held, reserved = unreclaimable(status), kib_sum(status, b"VmData")
        request = _Allocation(size, held, reserved, time.monotonic(), threading.get_ident(), call)
        unfilled = self._last.unfilled_at(request) if self._last else 0
        if limit := self._limit_exceeded(held, self._growth.measure(status), unfilled, size):
            return limit
        self._last = request._replace(size=size + unfilled, reserved=reserved + size)
        return None

    def _limit_exceeded(self, own: int, grown: int, unfilled: int, size: int) -> Limit | None:
        if own + unfilled + size <= self._state.ceiling or _system_refuses(size):
            return None
        growth = grown + unfilled + size + self._state.workers_growth
        for limit in sorted(self._limits.read(self._state.workers), key=lambda limit: limit.free):
            if limit.kills and must_stop(Usage(limit.name, limit.total, limit.used + unfilled + size), growth):
                return dataclasses.replace(limit, used=limit.used + unfilled)
        return None


def _system_refuses(size: int) -> bool:
    """Linux itself fails a request for more than the machine has, and that is an ordinary error."""
    total = kib_sum(read_file("/proc/meminfo"), b"MemTotal", b"SwapTotal")
    return size >= 2**47 or (0 < total < size and read_file("/proc/sys/vm/overcommit_memory").strip() != b"1")


def _only_reserves(caller: FrameType) -> bool:
    code, package = caller.f_code, package_of(caller)
    initialises_weights = package == "torch" and code.co_name == "__init__" and "reset_parameters" in code.co_names
    if package in _FILL_WHAT_THEY_RESERVE or initialises_weights:
        return False
    names = [name for name in code.co_names if _RESERVING.fullmatch(_true_name(name, caller))]
    if not names:
        return False
    # `file.read()` fills what it asks for, and `file.read(n)` may not.
    line = linecache.getline(code.co_filename, caller.f_lineno or 0)
    return not line or any(re.search(rf"\b{name}\b(?!\(\))", line) for name in names)


def _true_name(name: str, frame: FrameType) -> str:
    value = frame.f_globals.get(name)
    return value.__name__ if type(value) is BuiltinFunctionType else name
