"""The kernel's private resident memory. Every cell pays for one reading, and `statm` is the cheapest."""

import os
from contextlib import suppress

import psutil

from nbmem.probes.macos import physical_footprint
from nbmem.probes.procfs import private


class Footprint:
    def __init__(self) -> None:
        self._statm: int | None = None
        with suppress(OSError):
            self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def read(self) -> int:
        if self._statm is not None:
            with suppress(OSError):
                return private(os.pread(self._statm, 256, 0))
        return physical_footprint(os.getpid()) or int(psutil.Process().memory_info().rss)

    def close(self) -> None:
        statm, self._statm = self._statm, None
        if statm is not None:
            with suppress(OSError):
                os.close(statm)
