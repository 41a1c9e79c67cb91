"""A cell's samples, in bounded space however long it runs."""

from collections.abc import Sequence
from itertools import zip_longest

from nbmem.records import Sample

MOST_SAMPLES = 240


class Timeline:
    """When it is full, neighbours merge and keep their maxima, so no peak is lost."""

    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._stride = 1
        self._in_last = 1

    @property
    def samples(self) -> tuple[Sample, ...]:
        return tuple(self._samples)

    def add(self, sample: Sample) -> None:
        if self._in_last < self._stride:
            self._samples[-1] = _merged([self._samples[-1], sample])
            self._in_last += 1
            return
        if len(self._samples) >= MOST_SAMPLES:
            self._samples = list(thinned(self._samples, MOST_SAMPLES // 2 + 1))
            self._stride *= 2
        self._samples.append(sample)
        self._in_last = 1


def thinned(samples: Sequence[Sample], most: int) -> tuple[Sample, ...]:
    """At most so many samples, with the first as it was."""
    if len(samples) <= most:
        return tuple(samples)
    stride = -(-(len(samples) - 1) // (most - 1))
    return (samples[0], *(_merged(samples[start : start + stride]) for start in range(1, len(samples), stride)))


def _merged(samples: Sequence[Sample]) -> Sample:
    devices = zip_longest(*(sample.devices for sample in samples), fillvalue=0)
    return Sample(
        seconds=samples[-1].seconds,
        host=max(sample.host for sample in samples),
        workers=max(sample.workers for sample in samples),
        devices=tuple(map(max, devices)),
    )
