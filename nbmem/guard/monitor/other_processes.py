"""Processes other than the kernel and its descendants that draw on the same limit."""

import time

from nbmem.probes.procfs import private, process_ids, read_file

_BASELINE_SECONDS = 30
_SEARCH_SECONDS = 0.5


class OtherProcesses:
    def __init__(self) -> None:
        self._baseline: dict[int, int] = {}
        self._baseline_at = self._searched_at = -float("inf")

    def refresh_baseline(self) -> None:
        if time.monotonic() - self._baseline_at > _BASELINE_SECONDS:
            self._baseline, self._baseline_at = _sizes(), time.monotonic()

    def find_growing(self, ours: set[int], at_least: int) -> tuple[int, int] | None:
        """The pid and size of the process outside `ours` that has grown most, if it has grown by `at_least`."""
        if not self._baseline or time.monotonic() - self._searched_at < _SEARCH_SECONDS:
            return None
        sizes, self._searched_at = _sizes(), time.monotonic()
        growth, pid = max(
            ((size - self._baseline.get(pid, 0), pid) for pid, size in sizes.items() if pid not in ours),
            default=(0, 0),
        )
        return (pid, sizes[pid]) if growth >= at_least else None


def _sizes() -> dict[int, int]:
    return {pid: private(read_file(f"/proc/{pid}/statm")) for pid in process_ids()}
