"""The latest profiles, in bounded space, and the cells that keep more each time they run."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import median_low

from nbmem.profile.timeline import thinned
from nbmem.records import History, Leak, Profile
from nbmem.units import MIB

MOST_PROFILES = 1000
_SAMPLES_KEPT = 32
_LINES_KEPT = 10
_SOURCE_KEPT = 2000
_LEAK_RUNS = 3
_LEAK_BYTES = 4 * MIB


class ProfileLog:
    """Only the newest profile is kept in full."""

    def __init__(self) -> None:
        self._profiles: deque[Profile] = deque(maxlen=MOST_PROFILES)
        self._added = 0

    @property
    def last(self) -> Profile | None:
        return self._profiles[-1] if self._profiles else None

    def add(self, profile: Profile) -> None:
        if self._profiles:
            self._profiles[-1] = _abridged(self._profiles[-1])
        self._profiles.append(profile)
        self._added += 1

    def history(self) -> History:
        profiles = tuple(self._profiles)
        return History(profiles, tuple(_leaks(profiles)), self._added - len(profiles))


def _abridged(profile: Profile) -> Profile:
    if len(profile.timeline) <= _SAMPLES_KEPT and not profile.lines and len(profile.cell.source) <= _SOURCE_KEPT:
        return profile
    largest = sorted(profile.lines, key=lambda use: -max(use.host_rise, use.device_rise or 0))[:_LINES_KEPT]
    return replace(
        profile,
        cell=replace(profile.cell, source=profile.cell.source[:_SOURCE_KEPT]),
        timeline=thinned(profile.timeline, _SAMPLES_KEPT),
        lines=tuple(use for use in profile.lines if use in largest),
    )


def _leaks(profiles: Iterable[Profile]) -> Iterator[Leak]:
    runs: dict[str, list[Profile]] = {}
    for profile in profiles:
        if not profile.failed:
            runs.setdefault(profile.cell.source[:_SOURCE_KEPT], []).append(profile)
    for same in runs.values():
        for place in {"host", *(device.name for device in same[-1].devices)}:
            kept = [_kept(profile, place) for profile in reversed(same)]
            streak = next((index for index, size in enumerate(kept) if size < _LEAK_BYTES), len(kept))
            if streak >= _LEAK_RUNS:
                yield Leak(same[-1].cell, place, streak, median_low(kept[:streak]))


def _kept(profile: Profile, place: str) -> int:
    if place == "host":
        return profile.host.kept - (profile.host.mapped_growth or 0)
    return sum(device.kept for device in profile.devices if device.name == place)
