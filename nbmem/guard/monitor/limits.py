"""The limits that kill, by the arithmetic of `nbmem.probes.limits` and from the paths that it found."""

from typing import Any, NamedTuple

from .files import kib, number, read
from .rules import room

_UNLIMITED = 2**60


class Usage(NamedTuple):
    name: str
    total: int
    used: int

    @property
    def room(self) -> int:
        return room(self.total, self.used)

    @property
    def free(self) -> int:
        return self.total - self.used


class SystemLimits:
    def __init__(self, cgroups: list[dict[str, Any]]) -> None:
        self._cgroups = cgroups
        self.find_limited()

    def find_limited(self) -> None:
        """Most groups have no limit, and need not be read at every look."""
        self._limited = [group for group in self._cgroups if (_whole(group["limit"]) or _UNLIMITED) < _UNLIMITED]

    def read(self) -> list[Usage]:
        """The machine and the cgroups, which other processes can fill too."""
        info = read("/proc/meminfo")
        swap, free_swap = kib(info, b"SwapTotal:"), kib(info, b"SwapFree:")
        levels = [level for group in self._limited if (level := _cgroup_usage(group, free_swap))]
        if number(info, b"MemAvailable:") is not None:
            total = kib(info, b"MemTotal:") + swap
            used = total - kib(info, b"MemAvailable:") - free_swap
            levels.append(Usage("RAM and swap" if swap else "RAM", total, used))
        return levels

    def oom_kills(self) -> int:
        """A counter that rises when the OOM killer strikes: the nearest cgroup's, or else the machine's."""
        paths = [*(group["events"] for group in self._cgroups), "/proc/vmstat"]
        counts = (number(read(path), b"oom_kill ") for path in paths)
        return next((count for count in counts if count is not None), 0)


def _cgroup_usage(group: dict[str, Any], free_swap: int) -> Usage | None:
    total, usage = _whole(group["limit"]), _whole(group["usage"])
    if total is None or usage is None or total >= _UNLIMITED:
        return None
    stat = read(group["stat"])
    cache = sum(number(stat, f"{key} ".encode()) or 0 for key in group["cache_keys"])
    if free_swap and (swap_limit := _whole(group["swap_limit"])) is not None:
        allowed = swap_limit - (_whole(group["swap_usage"]) or 0)
        free_swap = max(0, min(free_swap, allowed - (total - usage if group["swap_includes_memory"] else 0)))
    return Usage("cgroup", total + free_swap, max(0, usage - cache))


def _whole(path: str) -> int | None:
    return number(read(path), b"")
