"""The monitor's part of the black box: how memory went in the running cell."""

import time

from nbmem.probes.procfs import Usage

from .files import rewrite
from .rules import margin_below, room

_MOST_POINTS = 200


class CrashTimeline:
    def __init__(self, file: int) -> None:
        self._file = file
        self.begin(0, 0.0, 0)

    def begin(self, cell: int, started: float, held: int) -> None:
        self._cell, self._started = cell, started
        self._points = [(0.0, held, 0)]
        self._saved_at = 0.0
        self._saved_used = 0
        self.rlimit_imposed = self.has_stack = False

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
            "has_stack": self.has_stack,
            "clamped": self.rlimit_imposed,
        }
        rewrite(self._file, document)
