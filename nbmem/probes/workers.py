"""What the kernel's child processes hold on top of the kernel itself."""

import os
import sys
from contextlib import suppress

import psutil

from nbmem.probes.host import kib_field, read_file
from nbmem.probes.limits import shared_memory


def descendants(pid: int) -> list[int]:
    if not os.path.exists(f"/proc/{pid}/task/{pid}/children"):
        # This reads every process on the machine, and is some 25 times slower.
        with suppress(psutil.Error, OSError):
            return [child.pid for child in psutil.Process(pid).children(recursive=True)]
        return []
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for task in os.listdir(f"/proc/{parent}/task"):
                found.extend(map(int, read_file(f"/proc/{parent}/task/{task}/children").split()))
    return found[1:]


class WorkerProbe:
    def __init__(self) -> None:
        self.ignored: set[int] = set()  # nbmem's own processes
        self._shm_without_workers = _shm_used()

    def read(self) -> int | None:
        """Bytes, with each shared page counted once; None when there are no workers."""
        workers = [pid for pid in descendants(os.getpid()) if pid not in self.ignored] if _may_have_children() else []
        if not workers:
            self._shm_without_workers = _shm_used()
            return None
        own = read_file("/proc/self/smaps_rollup")
        if kib_field(own, b"Pss_Anon") is None:
            return sum(map(_unique_size, workers))
        rollups = [own, *(read_file(f"/proc/{pid}/smaps_rollup") for pid in workers)]
        anonymous = sum(kib_field(rollup, b"Pss_Anon") or 0 for rollup in rollups)
        mapped_shm = sum(kib_field(rollup, b"Pss_Shmem") or 0 for rollup in rollups)
        # Batches that wait in a queue are in /dev/shm, but in no process's figures.
        shm = max(mapped_shm, _shm_used() - self._shm_without_workers)
        own_shm = kib_field(read_file("/proc/self/status"), b"RssShmem") or 0
        return max(0, anonymous + shm - (kib_field(own, b"Anonymous") or 0) - own_shm)


def _may_have_children() -> bool:
    """One system call that reaps nothing, where listing them reads a file for each thread."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except OSError as error:
            return not isinstance(error, ChildProcessError)
    return True


def _shm_used() -> int:
    return shm.used if (shm := shared_memory()) else 0


def _unique_size(pid: int) -> int:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        try:
            return int(process.memory_full_info().uss)
        except psutil.AccessDenied:
            return int(process.memory_info().rss)
    return 0
