"""Where moved memory can go, and whether there is room for it."""

from dataclasses import dataclass
from pathlib import Path

from nbmem.errors import Refusal
from nbmem.guard import margin
from nbmem.offload.allocations import is_device
from nbmem.probes.disk import require_disk, spill_folder
from nbmem.records import DeviceAccount, Limit
from nbmem.units import format_bytes


@dataclass(frozen=True)
class Destinations:
    chosen_folder: str | None
    limit: Limit  # the host's tightest
    devices: tuple[DeviceAccount, ...]

    @property
    def folder(self) -> Path:
        return spill_folder(self.chosen_folder)

    def away_from(self, place: str, size: int) -> str:
        """The next place down that has room: the host for a device's memory, or else the disk."""
        # A GPU that uses the machine's RAM gains nothing from a move to the CPU.
        has_own_memory = is_device(place) and not any(one.unified for one in self.devices if one.name == place)
        if has_own_memory and size <= self._room("host"):
            return "host"
        try:
            self._require_disk(size)
        except Refusal as refusal:
            if has_own_memory:
                raise Refusal(f"The host has only {format_bytes(self._room('host'))} to spare. {refusal}") from None
            raise
        return "disk"

    def require_room(self, place: str, size: int) -> None:
        if size > (room := self._room(place)):
            where = "The host" if place == "host" else place
            raise Refusal(f"{where} has {format_bytes(room)} to spare, and this needs {format_bytes(size)}.")

    def _room(self, place: str) -> int:
        if place == "host":
            return max(0, self.limit.free - margin(self.limit))
        device = next((device for device in self.devices if device.name == place), None)
        # Where nothing is known of a device, its allocator has the last word.
        return 2**63 if device is None or device.free is None else device.free + device.cache

    def _require_disk(self, size: int) -> None:
        if self.limit.name == "RLIMIT_AS":
            raise Refusal("The limit here is on address space (RLIMIT_AS), and a mapped file takes as much of that.")
        require_disk(self.folder, size)
