"""The folder where memory can go, and whether it has room."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from nbmem.errors import Refusal
from nbmem.units import MIB, format_bytes

_IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs")
_DISK_MARGIN = 64 * MIB  # so that the notebook itself can still be saved
_CHOOSE_ANOTHER = "choose another with `%config NbMem.spill_folder = '…'`"


def spill_folder(chosen: str | None) -> Path:
    from platformdirs import user_cache_dir  # imported here to keep loading fast

    return Path(os.path.realpath(os.path.expanduser(chosen or user_cache_dir("nbmem"))))


def require_disk(folder: Path, size: int) -> None:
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
