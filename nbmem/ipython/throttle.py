"""How often a running cell is reported."""

import time

_LONGEST_WAIT = 5.0
_REPORTS_PER_RUN = 240  # as many as a timeline has samples


class Throttle:
    """Slows down as a cell goes on: a server with no browser attached stores every message until one returns."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._started = self._last = time.monotonic()

    def is_due(self) -> bool:
        now = time.monotonic()
        if now - self._last < min(_LONGEST_WAIT, max(self._interval, (now - self._started) / _REPORTS_PER_RUN)):
            return False
        self._last = now
        return True
