"""The kernel's descendants, and what each has added in the running cell.

This counts each worker's private pages, so unlike `probes.workers` it misses those that only workers share.
Proportional sizes add up only if all processes are read together, and the monitor cannot pause for that long.
"""

import os
import signal
import time
from contextlib import suppress

from nbmem.probes import procfs
from nbmem.probes.procfs import kib_sum, read_file, shm_used, stat_fields, unreclaimable


class Throttle:
    """Keeps a costly task to a share of one core."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._began = self._finished = self._cost = 0.0

    def is_due(self, speedup: int = 1) -> bool:
        return time.monotonic() - self._finished >= self._cost / (self._share * speedup)

    def __enter__(self) -> None:
        self._began = time.process_time()

    def __exit__(self, *_: object) -> None:
        self._cost, self._finished = time.process_time() - self._began, time.monotonic()


class Worker:
    """A forked worker shares most of its pages. Counting its own is slow, so its resident size tracks them between."""

    def __init__(self, pid: int, start_time: int) -> None:
        self.pid, self.start_time = pid, start_time
        self.resident = self._resident_when_counted = unreclaimable(read_file(f"/proc/{pid}/status"))
        self.is_counted = False
        self.counted_at = 0.0  # in this cell
        self.base = 0  # what it held before this cell
        self.is_older_than_cell = False
        self._counted = 0

    @property
    def own(self) -> int:
        return max(0, self._counted + self.resident - self._resident_when_counted)

    @property
    def growth(self) -> int:
        return self.own - self.base

    def refresh(self) -> None:
        self.resident = unreclaimable(read_file(f"/proc/{self.pid}/status"))
        self.base = min(self.base, self.own)

    def count(self) -> None:
        private = kib_sum(read_file(f"/proc/{self.pid}/smaps_rollup"), b"Private_Dirty")
        self.refresh()
        estimate = self.own
        self._counted, self._resident_when_counted = min(private, self.resident), self.resident
        if self.is_older_than_cell and not self.counted_at:
            self.base = max(0, self.base + self.own - estimate)
        self.is_counted, self.counted_at = True, time.monotonic()

    def end(self) -> bool:
        """Kill it, unless its pid has passed to another process."""
        if _start_time(self.pid) == self.start_time:
            with suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)
                return True
        return False


class ChildProcesses:
    def __init__(self, kernel: int) -> None:
        self._kernel = kernel
        self._listing, self._counting = Throttle(0.003), Throttle(0.003)
        self._workers: dict[int, Worker] = {}
        self._cell_start_time = 0
        self._shm_before = self._shm_growth = 0

    @property
    def workers(self) -> list[Worker]:
        return list(self._workers.values())

    @property
    def held(self) -> int:
        return sum(worker.own for worker in self._workers.values()) + self._shm_growth

    @property
    def growth(self) -> int:
        return sum(worker.growth for worker in self._workers.values()) + self._shm_growth

    @property
    def uncertain(self) -> int:
        """How much more than `held` the workers that have never been counted may hold."""
        return sum(worker.resident - worker.own for worker in self._workers.values() if not worker.is_counted)

    def begin(self, started: float) -> None:
        since_boot = time.clock_gettime(time.CLOCK_BOOTTIME) - (time.monotonic() - started)
        self._cell_start_time = int(since_boot * os.sysconf("SC_CLK_TCK"))
        self._shm_before, self._shm_growth = shm_used(), 0
        for worker in self._workers.values():
            worker.refresh()
            worker.base, worker.is_older_than_cell, worker.counted_at = worker.own, True, 0.0

    def refresh(self) -> None:
        for worker in self._workers.values():
            worker.refresh()
        shm = shm_used()
        self._shm_before = min(self._shm_before, shm) if self._workers else shm
        self._shm_growth = shm - self._shm_before

    def run_due_tasks(self, speedup: int) -> None:
        if self._listing.is_due(speedup):
            with self._listing:
                self._list_workers()
        if self._workers and self._counting.is_due(speedup):
            with self._counting:
                min(self._workers.values(), key=lambda worker: worker.counted_at).count()

    def _list_workers(self) -> None:
        known, self._workers = self._workers, {}
        for pid in procfs.descendants(self._kernel):
            start_time = _start_time(pid)
            if pid in known and known[pid].start_time == start_time:
                self._workers[pid] = known[pid]
            elif start_time is not None and pid != os.getpid() and not _shares_parents_address_space(pid):
                self._workers[pid] = Worker(pid, start_time)
                self._workers[pid].is_older_than_cell = start_time < self._cell_start_time


def _start_time(pid: int) -> int | None:
    fields = stat_fields(pid)
    return int(fields[procfs.START_TIME]) if fields and fields[procfs.STATE] != b"Z" else None


def _shares_parents_address_space(pid: int) -> bool:
    """Between vfork and exec, a child's figures are its parent's."""
    fields = stat_fields(pid)
    return not fields or read_file(f"/proc/{pid}/statm") == read_file(f"/proc/{int(fields[procfs.PARENT])}/statm")
