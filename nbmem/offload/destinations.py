"""Where moved memory can go, and whether there is room for it."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from nbmem.errors import Refusal
from nbmem.guard import margin
from nbmem.offload.allocations import is_device
from nbmem.records import DeviceAccount, Limit
from nbmem.units import MIB, format_bytes

_IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs")
_DISK_MARGIN = 64 * MIB  # so that the notebook itself can still be saved
_CHOOSE_ANOTHER = "choose another with `%config NbMem.spill_folder = '…'`"


@dataclass(frozen=True)
class Destinations:
    chosen_folder: str | None
    limit: Limit  # the host's tightest
    devices: tuple[DeviceAccount, ...]

    @property
    def folder(self) -> Path:
        from platformdirs import user_cache_dir  # imported here to keep loading fast

        return Path(os.path.realpath(os.path.expanduser(self.chosen_folder or user_cache_dir("nbmem"))))

    def away_from(self, place: str, size: int) -> str:
        """The next place down that has room: the host for a device's memory, or else the disk."""
        if is_device(place) and size <= self._room("host"):
            return "host"
        try:
            self._require_disk(size)
        except Refusal as refusal:
            if is_device(place):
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
        folder = self.folder
        existing = next((path for path in (folder, *folder.parents) if os.path.exists(path)), folder)
        if not os.path.isdir(existing) or not os.access(existing, os.W_OK | os.X_OK):
            raise Refusal(f"{folder} is not a folder that you can write to; {_CHOOSE_ANOTHER}.")
        if (kind := _file_system(existing)) in _IN_MEMORY:
            raise Refusal(f"{folder} is on {kind}, which is memory and not a disk; {_CHOOSE_ANOTHER}.")
        if size > (room := max(0, shutil.disk_usage(existing).free - _DISK_MARGIN)):
            needs = f"has {format_bytes(room)} to spare, and this needs {format_bytes(size)}"
            raise Refusal(f"The disk of {folder} {needs}; {_CHOOSE_ANOTHER}.")


def _file_system(path: Path) -> str:
    """Of mounts at the same point, the last hides the others."""
    with suppress(OSError, psutil.Error):
        mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
        return str(max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype) if mounts else ""
    return ""
