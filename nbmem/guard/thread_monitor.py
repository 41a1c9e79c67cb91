"""The monitor for systems without a monitor process: a thread, which sees nothing while a C call holds the GIL."""

import faulthandler
import threading
import time
from collections.abc import Callable, Iterator

from nbmem.errors import contained
from nbmem.guard.footprint import Footprint
from nbmem.guard.monitor.loop import MemoryReading, Monitor
from nbmem.guard.monitor.rules import room, safe_pause
from nbmem.guard.monitor.shared_state import SharedState
from nbmem.probes.limits import LimitProbe
from nbmem.probes.procfs import Usage
from nbmem.probes.workers import WorkerProbe

_WORKER_SECONDS = 1
_WORKING_SHARE = 0.9


class ThreadMonitor(Monitor):
    def __init__(
        self, state: SharedState, limits: LimitProbe, box: dict[str, int], interrupt: Callable[[], None], soft_ram: bool
    ) -> None:
        """`soft_ram` is for systems that grow their swap on demand, where running out of RAM kills nothing."""
        super().__init__(state, box)
        self._limits, self._interrupt, self._soft_ram = limits, interrupt, soft_ram
        self._footprint, self._workers = Footprint(), WorkerProbe()
        self._wakeup = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="nbmem-guard", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wakeup.set()

    def close(self) -> None:
        self._closed = True
        self._wakeup.set()
        self._thread.join(timeout=2)
        self._footprint.close()

    def _run(self) -> None:
        with contained("Watching memory"):
            while self._wakeup.wait() and not self._closed:
                self._wakeup.clear()
                if cell := self._state.cell:
                    self.watch(cell)

    def _readings(self, cell: int) -> Iterator[MemoryReading]:
        state = self._state
        pause, least, counted_at = safe_pause(0), None, 0.0
        clock, worked = time.monotonic(), time.process_time()
        while not self._wakeup.wait(self._stacks.pause or pause) and state.cell == cell:
            waited = time.process_time() - worked < _WORKING_SHARE * (time.monotonic() - clock)
            clock, worked = time.monotonic(), time.process_time()
            if time.monotonic() - counted_at > _WORKER_SECONDS:
                state.workers, counted_at = self._workers.read() or 0, time.monotonic()
            own, workers = self._footprint.read(), state.workers
            least = min(least or state.start_private + workers, own + workers)
            limits = [Usage(each.name, each.total, each.used) for each in self._limits.read(workers) if each.kills]
            enforced = [limit for limit in limits if limit.name == "host_limit" or not self._soft_ram]
            limit = min(enforced or limits, key=room)
            yield MemoryReading(limit, own, workers, own + workers - least, waited, kills=bool(enforced))
            pause = 2 * safe_pause(room(limit))  # its readings cost more than the process's

    def _dump_stack(self) -> None:
        faulthandler.dump_traceback(self._stack_file, all_threads=True)

    def _enforce(self, cell: int, limit: Usage, short: bool) -> None:
        if self._state.needs_signal(cell):
            self._interrupt()
