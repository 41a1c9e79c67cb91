"""The kernel process's own memory."""

import os
from contextlib import suppress
from typing import NamedTuple

import psutil

from nbmem.probes.procfs import kib_field, read_file
from nbmem.units import KIB

__all__ = ["HostProbe", "HostReading", "kib_field", "read_file"]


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
        self.reset_peak()
        # Some sandboxes accept the reset and ignore it.
        reading = self.read()
        self.exact = self.exact and reading.peak - reading.resident < 1024 * KIB

    def read(self) -> HostReading:
        if self._status is not None:
            with suppress(OSError):
                text = os.pread(self._status, 16 * KIB, 0)
                resident, peak = kib_field(text, b"VmRSS"), kib_field(text, b"VmHWM")
                if resident is not None and peak is not None:
                    return HostReading(resident, peak if self.exact else resident, kib_field(text, b"RssFile"))
        self.exact = False
        resident = self._process.memory_info().rss
        return HostReading(resident, resident, None)

    def reset_peak(self) -> None:
        if self.exact and self._clear_refs is not None:
            try:
                os.write(self._clear_refs, b"5")
            except OSError:
                self.exact = False

    def close(self) -> None:
        for descriptor in (self._status, self._clear_refs):
            if descriptor is not None:
                with suppress(OSError):
                    os.close(descriptor)
        self._status = self._clear_refs = None
