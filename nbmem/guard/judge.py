"""Decides whether one large allocation would take the kernel past its limit."""

import dataclasses
import linecache
import re
import threading
import time
from types import FrameType
from typing import NamedTuple

from nbmem.guard.frames import is_beneath_user_code, package_of
from nbmem.guard.monitor.board import Board
from nbmem.guard.monitor.files import held, kib, read
from nbmem.guard.monitor.rules import must_stop
from nbmem.probes.limits import LimitProbe
from nbmem.records import Limit

# Calls that reserve memory and may never touch most of it.
_RESERVING = r"(?:new_)?empty\w*|ndarray|\w*Tensor|\w*Storage|resize_|read1?|recv\w*"
_RESERVING_NAME = re.compile(_RESERVING)
_RESERVING_CALL = re.compile(rf"\b(?:{_RESERVING})\((?!\))")
_FILL_WHAT_THEY_RESERVE = frozenset({"numpy", "pandas", "scipy", "sklearn"})
_SAME_CALL_SECONDS = 0.05
_FILLING_SECONDS = 1


class _Grant(NamedTuple):
    """Memory that was handed out and not yet written, and the state of the kernel at that moment."""

    size: int
    held: int
    reserved: int
    time: float
    thread: int
    call: tuple[int, int]

    def unfilled_at(self, later: "_Grant") -> int:
        """One call may allocate several results before it writes any, and so may several threads."""
        if later.thread == self.thread:
            overlaps = later.call == self.call and later.time - self.time < _SAME_CALL_SECONDS
        else:
            overlaps = later.time - self.time < _FILLING_SECONDS
        still_reserved = min(self.size, self.size + later.reserved - self.reserved)
        return max(0, still_reserved - max(0, later.held - self.held)) if overlaps else 0


class Judge:
    """Hears the large requests of one cell."""

    def __init__(self, board: Board, limits: LimitProbe) -> None:
        self._board, self._limits = board, limits
        self._least_held: int = board.start_held
        self._last: _Grant | None = None
        self._lock = threading.RLock()

    def limit_exceeded_by(self, size: int, caller: FrameType | None) -> Limit | None:
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        if caller is None or _only_reserves(caller) or (on_main_thread and not is_beneath_user_code(caller)):
            return None
        with self._lock:
            status, call = read("/proc/self/status"), (id(caller), caller.f_lasti)
            request = _Grant(size, held(status), kib(status, b"VmData:"), time.monotonic(), threading.get_ident(), call)
            unfilled = self._last.unfilled_at(request) if self._last else 0
            if limit := self._limit_exceeded(request.held, unfilled, size):
                return limit
            self._last = request._replace(size=size + unfilled, reserved=request.reserved + size)
        return None

    def _limit_exceeded(self, own: int, unfilled: int, size: int) -> Limit | None:
        self._least_held = min(self._least_held, own)
        if own + unfilled + size <= self._board.ceiling:
            return None
        growth = own + unfilled + size - self._least_held + self._board.workers_growth
        for limit in sorted(self._limits.read(self._board.workers), key=lambda limit: limit.free):
            if limit.kills and must_stop(limit.total, limit.used + unfilled + size, growth):
                return dataclasses.replace(limit, used=limit.used + unfilled)
        return None


def _only_reserves(caller: FrameType) -> bool:
    code = caller.f_code
    package = package_of(caller)
    initialises_weights = package == "torch" and code.co_name == "__init__" and "reset_parameters" in code.co_names
    if package in _FILL_WHAT_THEY_RESERVE or initialises_weights:
        return False
    if not any(map(_RESERVING_NAME.fullmatch, code.co_names)):
        return False
    line = linecache.getline(code.co_filename, caller.f_lineno or 0)
    return not line or bool(_RESERVING_CALL.search(line))
