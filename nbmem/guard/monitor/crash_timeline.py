"""The monitor's part of the black box: how memory went in the running cell."""

import os
import time
from contextlib import suppress

from nbmem.probes.procfs import Usage

from .files import rewrite
from .rules import margin_below, room

_MOST_POINTS = 200
_MOST_STACK_BYTES = 64 * 1024


class CrashTimeline:
    def __init__(self, timeline_file: int, stack_file: int) -> None:
        self._timeline_file, self._stack_file = timeline_file, stack_file
        self.begin(0, 0.0, 0)

    def begin(self, cell: int, started: float, held: int) -> None:
        self._cell, self._started = cell, started
        self._points = [(0.0, held, 0)]
        self._saved_at = 0.0
        self._saved_used = self._used_at_stack = 0
        self.rlimit_imposed = False

    def wants_stack(self, limit: Usage, growth: int) -> bool:
        """Whether to record the stack now. That takes a signal, so it waits for growth near the limit."""
        margin = margin_below(limit.total)
        if room(limit) > 1.5 * margin or growth < margin // 8 or limit.used < self._used_at_stack + margin // 3:
            return False
        with suppress(OSError):
            if not self._used_at_stack or os.fstat(self._stack_file).st_size > _MOST_STACK_BYTES:
                os.ftruncate(self._stack_file, 0)
        self._used_at_stack = limit.used
        return True

    def add(self, held: int, workers: int, limit: Usage) -> None:
        """Keep every rise near the limit, where any point may be the last, and a few points a second elsewhere."""
        now, margin = time.monotonic(), margin_below(limit.total)
        rising_near_limit = room(limit) < 2 * margin and limit.used > self._saved_used + margin // 16
        if not rising_near_limit and now - self._saved_at < max(0.1, (now - self._started) / _MOST_POINTS):
            return
        if len(self._points) >= _MOST_POINTS:
            pairs = zip(self._points[1::2], self._points[2::2], strict=False)
            self._points[1:] = [max(pair, key=lambda point: point[1] + point[2]) for pair in pairs]
        self._points.append((round(now - self._started, 3), held, workers))
        self._saved_at, self._saved_used = now, limit.used
        document = {
            "cell": self._cell,
            "limit": {"name": limit.name, "total": limit.total, "used": limit.used},
            "points": self._points,
            "has_stack": bool(self._used_at_stack),
            "clamped": self.rlimit_imposed,
        }
        rewrite(self._timeline_file, document)
