"""The limits that other processes can fill too: the machine, and the cgroups that the kernel found."""

from nbmem.probes.cgroups import Cgroup
from nbmem.probes.earlyoom import find_earlyoom
from nbmem.probes.procfs import Usage, machine_oom_kills, read_machine


class SystemLimits:
    def __init__(self, cgroups: list[Cgroup]) -> None:
        self._cgroups, self._earlyoom = cgroups, find_earlyoom()
        self.find_limited()

    def find_limited(self) -> None:
        """Most groups have no limit, and need not be read at every look."""
        self._limited = [group for group in self._cgroups if group.limit()]

    def read(self) -> list[Usage]:
        machine, free_swap = read_machine()
        if machine and self._earlyoom:
            machine = self._earlyoom.limit(machine)
        return list(filter(None, [*(group.read(free_swap) for group in self._limited), machine]))

    def oom_kills(self) -> int:
        """A counter that rises when the OOM killer strikes: the nearest cgroup's, or else the machine's."""
        count = next((count for group in self._cgroups if (count := group.oom_kills()) is not None), None)
        return machine_oom_kills() if count is None else count
