"""Fails a cell just short of an rlimit that it is filling with small objects.

When not even a small object can be made, Python may spin for ever while it raises, and C++ libraries abort.
"""

import sys

from nbmem.probes.limits import LimitProbe
from nbmem.units import KIB, MIB

_LAST_BYTES = 12 * MIB
_FEWEST_OBJECTS = 10_000


class SmallObjects:
    """For one cell. The monitor asks for a look whenever the kernel grows near an rlimit."""

    def __init__(self, limits: LimitProbe) -> None:
        self._limits = limits
        self._first_look: tuple[int, int] | None = None  # the free bytes, and the number of objects

    def error_due(self) -> MemoryError | None:
        rlimits = (limit for limit in self._limits.read() if limit.name.startswith("RLIMIT"))
        if (limit := min(rlimits, key=lambda limit: limit.free, default=None)) is None:
            return None
        objects = sys.getallocatedblocks()
        free_before, objects_before = self._first_look = self._first_look or (limit.free, objects)
        are_small = objects - objects_before >= max(_FEWEST_OBJECTS, (free_before - limit.free) // KIB)
        if limit.free > _LAST_BYTES or not are_small:
            return None
        self._first_look = None
        return MemoryError(f"small objects have filled the memory that {limit.name} allows")
