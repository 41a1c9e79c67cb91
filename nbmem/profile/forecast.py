"""When a steady climb will reach its limit."""

from collections.abc import Sequence
from itertools import pairwise

from nbmem.records import Forecast, Profile

_SEGMENTS = 5
_WINDOWS = (240, 120, 60, 30)  # samples; the longer ones see a climb that goes in slow steps
_FARTHEST = 30  # how many times its own length a climb is extended


def forecast(profile: Profile) -> Forecast | None:
    """The limit that will be reached first, if any memory is climbing steadily."""
    series = [("host", profile.host.limit, [(s.seconds, s.host + s.workers) for s in profile.timeline])]
    for index, device in enumerate(profile.devices):
        points = [(s.seconds, s.devices[index]) for s in profile.timeline if index < len(s.devices)]
        series.append((device.name, device.limit, points))
    forecasts = filter(None, (_longest_climb(place, limit, points) for place, limit, points in series if limit))
    return min(forecasts, key=lambda found: found.seconds, default=None)


def _longest_climb(place: str, limit: int, points: Sequence[tuple[float, int]]) -> Forecast | None:
    return next(filter(None, (_extend(place, limit, points, size) for size in _WINDOWS if len(points) >= size)), None)


def _extend(place: str, limit: int, points: Sequence[tuple[float, int]], size: int) -> Forecast | None:
    window, length = points[-size:], size // _SEGMENTS
    tops = [max(value for _, value in window[start : start + length]) for start in range(0, size, length)]
    step = (tops[-1] - tops[0]) / (_SEGMENTS - 1)
    steady = step > 0 and all(step / 3 <= after - before <= step * 2.5 for before, after in pairwise(tops))
    # A sawtooth climbs too, but only back to where it has been.
    new_heights = tops[-1] - step / 2 > max((value for _, value in points[:-size]), default=0)
    still_up = window[-1][1] >= tops[-2] or _drops(window, step) > 1
    if not (steady and new_heights and still_up):
        return None
    duration = window[-1][0] - window[length - 1][0]
    # Means, since the tops of a staircase can be off by a whole step.
    rate = sum(last[1] - first[1] for first, last in zip(window, window[-length:], strict=False)) / length / duration
    if rate <= 0:
        return None
    seconds = max(0.0, (limit - tops[-1]) / rate)
    return Forecast(place, seconds, int(rate)) if seconds <= _FARTHEST * duration else None


def _drops(window: Sequence[tuple[float, int]], step: float) -> int:
    """Many drops are the teeth of a loop whose floor rises; one is the end of the climb."""
    return sum(before[1] - after[1] > step for before, after in pairwise(window))
