"""Start, end and peak of the host and of each device, over one run of a cell."""

from dataclasses import dataclass
from typing import NamedTuple

from nbmem.probes import torch_devices
from nbmem.probes.devices import DeviceProbe, DeviceReading
from nbmem.probes.host import HostProbe


class Interval(NamedTuple):
    """The present use and the peak since the interval began. Devices are summed."""

    host: int
    host_peak: int
    device: int | None
    device_peak: int | None


@dataclass
class Level:
    start: int
    end: int
    peak: int
    exact: bool
    foreign_peak: int = 0  # what a counter that is not ours to reset stood at


class Peaks:
    """torch has one peak counter for each device. Unless `own_counters`, it is the user's, and is only read."""

    def __init__(self, host: HostProbe, devices: DeviceProbe, *, own_counters: bool) -> None:
        self._host, self._devices, self._own_counters = host, devices, own_counters
        self.devices: dict[str, Level] = {}
        for name, reading in devices.read().items():
            self.devices[name] = self._first_level(name, reading)
        host.reset_peak()
        first = host.read()
        self.host = Level(first.resident, first.resident, first.resident, host.exact)
        self._first_mapped = self._mapped = first.mapped

    @property
    def mapped_growth(self) -> int | None:
        return None if self._mapped is None or self._first_mapped is None else self._mapped - self._first_mapped

    def update(self) -> Interval:
        host = self._host.read()
        self.host.end, self.host.peak = host.resident, max(self.host.peak, host.peak, host.resident)
        self.host.exact, self._mapped = self._host.exact, host.mapped
        readings = self._devices.read()
        for name, reading in readings.items():
            level = self.devices.setdefault(name, Level(0, 0, 0, exact=True))
            level.end, level.peak = reading.current, max(level.peak, reading.current)
            if reading.peak is None:
                level.exact = False
            elif reading.peak > level.foreign_peak:
                # A counter that someone else has reset in mid-cell may have lost an earlier peak.
                level.exact = reading.peak >= level.peak or (self._own_counters and level.exact)
                level.peak = max(level.peak, reading.peak)
            elif reading.peak < level.foreign_peak:
                level.foreign_peak, level.peak = 0, max(level.peak, reading.peak)
        if not readings:
            return Interval(host.resident, host.peak, None, None)
        current = sum(reading.current for reading in readings.values())
        peak = sum(reading.peak or reading.current for reading in readings.values())
        return Interval(host.resident, host.peak, current, peak)

    def next_interval(self) -> Interval:
        """End one interval and begin another, for the peaks of single lines."""
        interval = self.update()
        self._host.reset_peak()
        for name in self.devices:
            torch_devices.reset_peak(name)
        return interval

    def _first_level(self, name: str, reading: DeviceReading) -> Level:
        if self._own_counters:
            torch_devices.reset_peak(name)
        above = not self._own_counters and (reading.peak or 0) > reading.current
        exact = reading.peak is not None and not above
        return Level(reading.current, reading.current, reading.current, exact, (reading.peak or 0) if above else 0)
