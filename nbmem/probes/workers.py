"""What the kernel's child processes hold on top of the kernel itself."""

import os
import sys
from contextlib import suppress

import psutil

from nbmem.probes.macos import physical_footprint
from nbmem.probes.procfs import descendants, kib_field, kib_sum, read_file, shm_used, stat_fields


class WorkerProbe:
    def __init__(self) -> None:
        self.ignored: set[int] = set()  # nbmem's own processes
        self._shm_without_workers = shm_used()

    def read(self) -> int | None:
        """Bytes, with each shared page counted once; None when there are no workers."""
        workers = [pid for pid in _descendants() if pid not in self.ignored] if _may_have_children() else []
        if not workers:
            self._shm_without_workers = shm_used()
            return None
        own = read_file("/proc/self/smaps_rollup")
        if kib_field(own, b"Pss_Anon") is None:
            return sum(physical_footprint(pid) or _unique_size(pid) for pid in workers)
        rollups = [own, *(read_file(f"/proc/{pid}/smaps_rollup") for pid in workers)]
        anonymous = sum(kib_sum(rollup, b"Pss_Anon") for rollup in rollups)
        mapped_shm = sum(kib_sum(rollup, b"Pss_Shmem") for rollup in rollups)
        shm = max(mapped_shm, shm_used() - self._shm_without_workers)
        own_shm = kib_sum(read_file("/proc/self/status"), b"RssShmem")
        return max(0, anonymous + shm - kib_sum(own, b"Anonymous") - own_shm)


def _may_have_children() -> bool:
    """One system call that reaps nothing, where listing them reads a file for each thread."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except OSError as error:
            return not isinstance(error, ChildProcessError)
    return True


def _descendants() -> list[int]:
    with suppress(psutil.Error, OSError):
        if stat_fields("self"):
            return descendants(os.getpid())
        return [child.pid for child in psutil.Process().children(recursive=True)]
    return []


def _unique_size(pid: int) -> int:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        try:
            return int(process.memory_full_info().uss)
        except psutil.AccessDenied:
            return int(process.memory_info().rss)
    return 0
