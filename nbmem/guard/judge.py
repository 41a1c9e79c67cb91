"""Decides whether one large allocation would take the kernel past its limit."""

import linecache
import re
import threading
import time
from types import FrameType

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
_FILLING_SECONDS = 2


class Judge:
    """Hears the large requests of one cell."""

    def __init__(self, board: Board, limits: LimitProbe) -> None:
        self._board, self._limits = board, limits
        self._least_held: int = board.start_held
        self._granted = self._untouched_before = 0
        self._granted_at = 0.0

    def limit_exceeded_by(self, size: int, caller: FrameType | None) -> Limit | None:
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        if caller is None or _only_reserves(caller) or (on_main_thread and not is_beneath_user_code(caller)):
            return None
        status = read("/proc/self/status")
        own = held(status)
        self._least_held = min(self._least_held, own)
        coming = size + self._still_to_be_filled(untouched=kib(status, b"VmData:") - own)
        if own + coming > self._board.ceiling:
            growth = own + coming - self._least_held + self._board.workers_growth
            for limit in sorted(self._limits.read(self._board.workers), key=lambda limit: limit.free):
                if limit.kills and must_stop(limit.total, limit.used + coming, growth):
                    return limit
        self._granted, self._granted_at = coming, time.monotonic()
        return None

    def _still_to_be_filled(self, untouched: int) -> int:
        """One call may allocate several results before it writes any, and so may several threads."""
        recent = time.monotonic() - self._granted_at < _FILLING_SECONDS
        pending = max(0, min(self._granted, untouched - self._untouched_before)) if recent else 0
        self._untouched_before = untouched - pending
        return pending


def _only_reserves(caller: FrameType) -> bool:
    code = caller.f_code
    if package_of(caller) in _FILL_WHAT_THEY_RESERVE or not any(map(_RESERVING_NAME.fullmatch, code.co_names)):
        return False
    line = linecache.getline(code.co_filename, caller.f_lineno or 0)
    return not line or bool(_RESERVING_CALL.search(line))
