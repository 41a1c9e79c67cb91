"""Charges each interval between two trace events to the lines that were running."""

import time
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import NamedTuple

from nbmem.profile.peaks import Interval, Peaks
from nbmem.tracebacks import function_name

# A reading takes about 15 µs. A line may have so many, and then so many more for each second that passes.
_FREE_READINGS = 25
_READINGS_PER_SECOND = 20


class Place(NamedTuple):
    filename: str
    function: str
    line: int
    untraced_from: bool = False  # stands for the time in which this line, and what ran with it, was not traced


@dataclass
class Tally:
    host_rise: int = 0
    host_kept: int = 0
    device_rise: int | None = None
    device_kept: int | None = None


@dataclass
class _Running:
    frame: int  # id(), so as not to keep the frame alive
    place: Place
    host: int
    host_peak: int
    device: int
    device_peak: int


class LineMeter:
    """A line's figures include those of the lines that it calls."""

    def __init__(self, peaks: Peaks) -> None:
        self.tallies: dict[Place, Tally] = {}
        self._peaks = peaks
        self._stack: list[_Running] = []
        self._readings: dict[tuple[CodeType, int], int] = {}
        self._started = time.perf_counter()

    def is_hot(self, code: CodeType, line: int) -> bool:
        """Counts one more run of a line, unless it has had its share of readings."""
        taken = self._readings.get((code, line), 0)
        if taken >= _FREE_READINGS + _READINGS_PER_SECOND * (time.perf_counter() - self._started):
            return True
        self._readings[code, line] = taken + 1
        return False

    def is_running(self, frame: FrameType) -> bool:
        return bool(self._stack) and self._stack[-1].frame == id(frame)

    def enter(self, frame: FrameType, line: int, *, untraced_from: bool = False) -> None:
        if untraced_from and self.is_running(frame) and self._stack[-1].place.untraced_from:
            return
        now = self.leave(frame)
        place = Place(frame.f_code.co_filename, function_name(frame.f_code), line, untraced_from)
        self._stack.append(_Running(id(frame), place, now.host, now.host, now.device or 0, now.device or 0))

    def leave(self, frame: FrameType | None) -> Interval:
        """End the present line of this frame, and of any other that is not one of its callers."""
        now = self._peaks.next_interval()
        for running in self._stack:
            running.host_peak = max(running.host_peak, now.host_peak)
            running.device_peak = max(running.device_peak, now.device_peak or 0)
        while self._stack and not _is_caller(self._stack[-1].frame, frame):
            self._charge(self._stack.pop(), now)
        return now

    def _charge(self, ended: _Running, now: Interval) -> None:
        tally = self.tallies.setdefault(ended.place, Tally())
        tally.host_rise = max(tally.host_rise, ended.host_peak - ended.host)
        tally.host_kept += now.host - ended.host
        if now.device is not None:
            tally.device_rise = max(tally.device_rise or 0, ended.device_peak - ended.device)
            tally.device_kept = (tally.device_kept or 0) + now.device - ended.device


def _is_caller(frame_id: int, frame: FrameType | None) -> bool:
    while frame is not None:
        if id(frame := frame.f_back) == frame_id:
            return True
    return False
