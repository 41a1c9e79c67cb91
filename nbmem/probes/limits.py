"""Every ceiling on the kernel's host memory."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import psutil

from nbmem.probes.cgroups import find_cgroups
from nbmem.probes.host import kib_field, read_file
from nbmem.records import Limit
from nbmem.units import parse_bytes


class LimitProbe:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self.cgroups = find_cgroups(proc)
        self.host_limit: int | None = None

    def read(self, workers: int = 0) -> list[Limit]:
        """All limits. `workers` is what child processes hold, which counts against the declared ones."""
        machine, free_swap = self._machine()
        limits = [machine, *filter(None, (group.read(free_swap) for group in self.cgroups)), *self._rlimits()]
        if self.host_limit is not None:
            limits.append(Limit("host_limit", self.host_limit, self._unreclaimable() + workers, kills=True))
        # JupyterHub announces this limit; where it is enforced, a cgroup does that.
        with suppress(KeyError, ValueError):
            if announced := parse_bytes(os.environ["MEM_LIMIT"]):
                limits.append(Limit("MEM_LIMIT", announced, self._unreclaimable() + workers, kills=False))
        return limits

    def tightest(self, workers: int = 0) -> Limit:
        return min(self.read(workers), key=lambda limit: limit.total - limit.used)

    def _machine(self) -> tuple[Limit, int]:
        info = read_file(f"{self._proc}/meminfo")
        total, available = kib_field(info, b"MemTotal"), kib_field(info, b"MemAvailable")
        swap, free_swap = kib_field(info, b"SwapTotal") or 0, kib_field(info, b"SwapFree") or 0
        if total is None or available is None:
            memory = psutil.virtual_memory()
            total, available = memory.total, memory.available
            with suppress(OSError, RuntimeError):
                swap, _, free_swap, *_ = psutil.swap_memory()
        name = "RAM and swap" if swap else "RAM"
        return Limit(name, total + swap, total + swap - available - free_swap, kills=True), free_swap

    def _unreclaimable(self) -> int:
        status = read_file(f"{self._proc}/self/status")
        if (anonymous := kib_field(status, b"RssAnon")) is None:
            return int(psutil.Process().memory_info().rss)
        return anonymous + (kib_field(status, b"RssShmem") or 0)

    def _rlimits(self) -> Iterator[Limit]:
        if sys.platform == "linux":  # macOS accepts these limits and does not enforce them
            import resource

            for name, counter in (("RLIMIT_DATA", b"VmData"), ("RLIMIT_AS", b"VmSize")):
                if (soft := resource.getrlimit(getattr(resource, name))[0]) == resource.RLIM_INFINITY:
                    continue
                if (used := kib_field(read_file(f"{self._proc}/self/status"), counter)) is not None:
                    yield Limit(name, soft, used, kills=False)


def shared_memory() -> Limit | None:
    """How full /dev/shm is, where there is one."""
    if sys.platform == "linux":
        with suppress(OSError):
            disk = os.statvfs("/dev/shm")
            used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
            return Limit("/dev/shm", disk.f_blocks * disk.f_frsize, used, kills=False)
    return None
