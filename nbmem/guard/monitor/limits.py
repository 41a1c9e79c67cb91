"""The limits that other processes can fill too: the machine, and the cgroups that the kernel found."""

from nbmem.probes.cgroups import Cgroup
from nbmem.probes.procfs import Usage, number_after, read_file, read_machine


class SystemLimits:
    def __init__(self, cgroups: list[Cgroup]) -> None:
        self._cgroups = cgroups
        self.find_limited()

    def find_limited(self) -> None:
        """Most groups have no limit, and need not be read at every look."""
        self._limited = [group for group in self._cgroups if group.total()]

    def read(self) -> list[Usage]:
        machine, free_swap = read_machine()
        return list(filter(None, [*(group.read(free_swap) for group in self._limited), machine]))

    def oom_kills(self) -> int:
        """A counter that rises when the OOM killer strikes: the nearest cgroup's, or else the machine's."""
        paths = [*(group.events for group in self._cgroups), "/proc/vmstat"]
        counts = (number_after(read_file(path), b"oom_kill ") for path in paths)
        return next((count for count in counts if count is not None), 0)
