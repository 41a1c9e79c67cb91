"""The monitor for systems without a monitor process: a thread, which sees nothing while a C call holds the GIL."""

import faulthandler
import threading
import time
from collections.abc import Callable

from nbmem.errors import contained
from nbmem.guard.footprint import Footprint
from nbmem.guard.monitor.crash_timeline import CrashTimeline
from nbmem.guard.monitor.rules import may_finish_import, must_stop, room, safe_pause
from nbmem.guard.monitor.shared_state import SharedState
from nbmem.probes.limits import LimitProbe
from nbmem.probes.procfs import Usage
from nbmem.probes.workers import WorkerProbe

_WORKER_SECONDS = 1


class ThreadMonitor:
    def __init__(
        self, state: SharedState, limits: LimitProbe, box: dict[str, int], interrupt: Callable[[], None], soft_ram: bool
    ) -> None:
        """`soft_ram` is for systems that grow their swap on demand, where running out of RAM kills nothing."""
        self._state, self._limits, self._box, self._interrupt, self._soft_ram = state, limits, box, interrupt, soft_ram
        self._timeline = CrashTimeline(box["curve"], box["stack"]) if box else None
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
                    self._watch(cell)

    def _watch(self, cell: int) -> None:
        state = self._state
        if self._timeline:
            self._timeline.begin(cell, state.started, state.start_private)
        pause, least, counted_at = safe_pause(0), None, 0.0
        while not self._wakeup.wait(pause) and state.cell == cell:
            if time.monotonic() - counted_at > _WORKER_SECONDS:
                state.workers, counted_at = self._workers.read() or 0, time.monotonic()
            own = self._footprint.read()
            least = min(least or state.start_private + state.workers, own + state.workers)
            limits = [
                Usage(each.name, each.total, each.used) for each in self._limits.read(state.workers) if each.kills
            ]
            enforced = [limit for limit in limits if limit.name == "host_limit" or not self._soft_ram]
            limit = min(enforced or limits, key=room)
            growth = own + state.workers - least
            short = enforced and state.guarded and must_stop(limit, growth)
            short = short and not (state.importing and may_finish_import(limit))
            if short and state.stopped_cell != cell:
                state.request_stop(cell, limit)
            self._record(own, growth, limit)
            if state.stopped_cell == cell or state.wants_signal:
                self._interrupt()
            pause = 2 * safe_pause(room(limit))  # its looks cost more than the process's

    def _record(self, own: int, growth: int, limit: Usage) -> None:
        if self._timeline:
            if self._timeline.wants_stack(limit, growth):
                faulthandler.dump_traceback(self._box["stack"], all_threads=True)
            self._timeline.add(own, self._state.workers, limit)
