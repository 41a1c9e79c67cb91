"""Has the kernel's stack written down while memory grows near the limit, to find the line that takes it.

One stack proves nothing: by the time that growth is seen, the cell may be lines further on. So stacks come in short
runs, with a mark between two of them when memory grew in between. `guard.stacks` reads them.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from nbmem.probes.procfs import Usage
from nbmem.units import KIB

from .rules import margin_below, room

GREW_WHILE_WORKING, GREW_WHILE_WAITING = "Grew while working:", "Grew while waiting:"

_MARGINS_AHEAD = 3
_RUNS_A_MARGIN = 6
_LOOKS, _STACKS = 60, 4  # the most in a run
_FRESH_LOOKS = 5  # after more, a loop may have gone round and come back to the same line
_FRESH_PAUSE, _STALE_PAUSE = 0.0002, 0.001
_LEAST_GROWTH = 128 * KIB
_MOST_BYTES = 256 * KIB


def is_near(limit: Usage) -> bool:
    return room(limit) < _MARGINS_AHEAD * margin_below(limit.total)


class StackSampler:
    """For one cell."""

    def __init__(self, file: int, dump: Callable[[], None]) -> None:
        self._file, self._dump = file, dump
        self._looks = self._stacks = 0  # that are left in this run
        self._growth = 0  # at the last stack
        self._age, self._waited = 0, False  # the looks since then, and whether the thread slept
        self.has_stack = False
        self._empty_above(0)

    @property
    def pause(self) -> float | None:
        """The seconds until the next look, while a run lasts."""
        if self._looks <= 0 or self._stacks <= 0:
            return None
        return _FRESH_PAUSE if self._age < _FRESH_LOOKS else _STALE_PAUSE

    def look(self, limit: Usage, growth: int, waited: bool) -> None:
        """A stack takes a signal, so it waits for new heights near the limit."""
        margin, rise = margin_below(limit.total), growth - self._growth
        if self.pause:
            self._looks, self._age, self._waited = self._looks - 1, self._age + 1, self._waited or waited
            if self._age == 1:  # what happened since the last look may have come before the stack
                self._growth, self._waited = growth, False
            elif rise >= _LEAST_GROWTH:
                if self._age <= _FRESH_LOOKS:
                    self._mark(GREW_WHILE_WAITING if self._waited else GREW_WHILE_WORKING)
                self._take(growth)
        elif is_near(limit) and rise >= margin // _RUNS_A_MARGIN:
            self._empty_above(_MOST_BYTES)
            self._looks, self._stacks = _LOOKS, _STACKS
            self._take(growth)

    def _take(self, growth: int) -> None:
        self._dump()
        self._stacks, self._growth, self.has_stack = self._stacks - 1, growth, True
        self._age, self._waited = 0, False

    def _mark(self, text: str) -> None:
        with suppress(OSError):
            os.write(self._file, f"{text}\n".encode())

    def _empty_above(self, size: int) -> None:
        with suppress(OSError):
            if os.fstat(self._file).st_size > size:
                os.ftruncate(self._file, 0)
