"""The memory limits of the control groups that the kernel is in, v1 and v2, with their ancestors."""

import os
import re
from typing import NamedTuple

from nbmem.probes.procfs import Usage, number_after, read_file

_UNLIMITED = 2**60  # v1 writes a number near 2^63 for "no limit"


class Cgroup(NamedTuple):
    """The paths of one group's files."""

    limit: str
    usage: str
    stat: str
    cache_keys: tuple[str, ...]  # the lines of `stat` for page cache, which is reclaimed before anything is killed
    events: str  # has an `oom_kill` line
    swap_limit: str
    swap_usage: str
    swap_includes_memory: bool

    def total(self) -> int | None:
        total = _number(self.limit)
        return total if total is not None and total < _UNLIMITED else None

    def read(self, free_swap: int = 0) -> Usage | None:
        """The group's limit, with as much of the machine's `free_swap` as it may use; None if it has none."""
        if (total := self.total()) is None or (usage := _number(self.usage)) is None:
            return None
        stat = read_file(self.stat)
        cache = sum(number_after(stat, f"{key} ".encode()) or 0 for key in self.cache_keys)
        if free_swap and (swap_limit := _number(self.swap_limit)) is not None:
            allowed = swap_limit - (_number(self.swap_usage) or 0) - (total - usage if self.swap_includes_memory else 0)
            free_swap = max(0, min(free_swap, allowed))
        return Usage("cgroup", total + free_swap, max(0, usage - cache))


def find_cgroups(proc: str = "/proc") -> tuple[Cgroup, ...]:
    """The process's memory cgroup and each visible ancestor, nearest first."""
    paths: dict[str, str] = {}
    for line in os.fsdecode(read_file(f"{proc}/self/cgroup")).splitlines():
        if line.count(":") >= 2:
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                paths["cgroup" if controllers else "cgroup2"] = path
    for line in os.fsdecode(read_file(f"{proc}/self/mountinfo")).splitlines():
        mount, _, filesystem = (half.split() for half in line.partition(" - "))
        if len(mount) < 5 or len(filesystem) < 3 or filesystem[0] not in paths:
            continue
        version_1 = filesystem[0] == "cgroup"
        # On a hybrid system the v2 tree exists too, but has no memory controller.
        if "memory" in filesystem[2].split(",") if version_1 else "cgroup" not in paths:
            folders = _folders(_unescape(mount[3]), _unescape(mount[4]), paths[filesystem[0]])
            return tuple(map(_version_1 if version_1 else _version_2, folders))
    return ()


def _folders(mount_root: str, mount_point: str, path: str) -> list[str]:
    relative = os.path.relpath(path, mount_root)
    steps = [] if relative == "." or relative.startswith("..") else relative.split("/")
    return [os.path.join(mount_point, *steps[:depth]) for depth in range(len(steps), -1, -1)]


def _version_1(folder: str) -> Cgroup:
    file = f"{folder}/memory."
    return Cgroup(
        limit=file + "limit_in_bytes",
        usage=file + "usage_in_bytes",
        stat=file + "stat",
        cache_keys=("total_inactive_file", "total_active_file"),
        events=file + "oom_control",
        swap_limit=file + "memsw.limit_in_bytes",
        swap_usage=file + "memsw.usage_in_bytes",
        swap_includes_memory=True,
    )


def _version_2(folder: str) -> Cgroup:
    file = f"{folder}/memory."
    return Cgroup(
        limit=file + "max",
        usage=file + "current",
        stat=file + "stat",
        cache_keys=("inactive_file", "active_file", "slab_reclaimable"),
        events=file + "events",
        swap_limit=file + "swap.max",
        swap_usage=file + "swap.current",
        swap_includes_memory=False,
    )


def _number(path: str) -> int | None:
    return number_after(read_file(path), b"")


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
