"""The kernel process's own memory."""

import mmap
import os
from contextlib import suppress
from typing import NamedTuple

import psutil

from nbmem.probes.macos import physical_footprint
from nbmem.probes.procfs import kib_field, read_file
from nbmem.units import KIB, MIB

__all__ = ["HostProbe", "HostReading", "kib_field", "read_file"]

_RESET_TRIES = 3  # another thread may free memory between a reset and the reading that checks it


class HostReading(NamedTuple):
    resident: int
    peak: int  # since the last reset; where the counter cannot be reset, the same as `resident`
    mapped: int | None  # the share of `resident` that files back


class HostProbe:
    """Reads the resident size, and on Linux its high-water mark, which no spike escapes."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._status: int | None = None
        self._clear_refs: int | None = None
        # Open files make a reading several times cheaper, which counts when every line is measured.
        with suppress(OSError):
            self._status = os.open("/proc/self/status", os.O_RDONLY)
            self._clear_refs = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self.exact = self._clear_refs is not None
        self._tolerance = MIB + _counter_drift(os.cpu_count() or 1)
        self._at_reset = HostReading(0, 0, None)
        self.reset_peak()

    def read(self) -> HostReading:
        if (reading := self._read_status()) is None:
            self.exact = False
            resident = physical_footprint(self._process.pid) or self._process.memory_info().rss
            return HostReading(resident, resident, None)
        if not self.exact:
            return reading._replace(peak=reading.resident)
        if reading.peak <= (at_reset := self._at_reset).peak:  # what the mark started with is drift, not a rise
            return reading._replace(peak=max(reading.resident, at_reset.resident))
        return reading

    def reset_peak(self) -> None:
        """Some sandboxes accept the reset and ignore it, which shows only once the mark is above the present size."""
        if self.exact and self._clear_refs is not None:
            with suppress(OSError):
                for _ in range(_RESET_TRIES):
                    os.write(self._clear_refs, b"5")
                    if (reading := self._read_status()) and reading.peak - reading.resident < self._tolerance:
                        self._at_reset = reading
                        return
            self.exact = False

    def close(self) -> None:
        for descriptor in (self._status, self._clear_refs):
            if descriptor is not None:
                with suppress(OSError):
                    os.close(descriptor)
        self._status = self._clear_refs = None

    def _read_status(self) -> HostReading | None:
        if self._status is not None:
            with suppress(OSError):
                text = os.pread(self._status, 16 * KIB, 0)
                resident, peak = kib_field(text, b"VmRSS"), kib_field(text, b"VmHWM")
                if resident is not None and peak is not None:
                    return HostReading(resident, peak, kib_field(text, b"RssFile"))
        return None


def _counter_drift(cores: int) -> int:
    """The most by which the mark can be off: each core may hold back one batch of pages from three counters."""
    return 3 * cores * max(32, 2 * cores) * mmap.PAGESIZE
