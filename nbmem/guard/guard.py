"""The kernel's side of the guard."""

from nbmem.guard.stops import Stop
from nbmem.probes.limits import LimitProbe
from nbmem.records import Cell, Incident


class Guard:
    def __init__(self, limits: LimitProbe) -> None:
        self._limits = limits
        self._stop: Stop | None = None
        self._notices: list[str] = []
        self.own_pids: set[int] = set()

    def configure(self, *, stop: bool, record: bool) -> None:
        """Take up the options, and the present `limits.host_limit`."""
        self._options = stop, record

    def recover(self) -> Incident | None:
        """The death of this notebook's previous kernel, once."""
        return None

    def cell_started(self, cell: Cell, *, guarded: bool = True) -> None:
        self._stop = None

    def cell_finished(self) -> Stop | None:
        """Stand down, and return what the guard did in this cell."""
        return self._stop

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices

    def close(self) -> None:
        self.own_pids.clear()
