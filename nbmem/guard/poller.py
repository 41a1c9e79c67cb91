"""The watcher for systems without a monitor: a thread, which sees nothing while a C call holds the GIL."""

import faulthandler
import threading
import time
from collections.abc import Callable

from nbmem.errors import contained
from nbmem.guard.footprint import Footprint
from nbmem.guard.monitor.board import Board
from nbmem.guard.monitor.curve import Curve
from nbmem.guard.monitor.rules import may_finish_import, must_stop, room, safe_pause
from nbmem.probes.limits import LimitProbe
from nbmem.probes.workers import WorkerProbe
from nbmem.records import Limit

_WORKER_SECONDS = 1


class Poller:
    def __init__(
        self, board: Board, limits: LimitProbe, box: dict[str, int], interrupt: Callable[[], None], soft_ram: bool
    ) -> None:
        """`soft_ram` is for systems that grow their swap on demand, where running out of RAM kills nothing."""
        self._board, self._limits, self._box, self._interrupt, self._soft_ram = board, limits, box, interrupt, soft_ram
        self._curve = Curve(box["curve"], box["stack"]) if box else None
        self._footprint, self._workers = Footprint(), WorkerProbe()
        self._bell = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="nbmem-guard", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._bell.set()

    def close(self) -> None:
        self._closed = True
        self._bell.set()
        self._thread.join(timeout=2)
        self._footprint.close()

    def _run(self) -> None:
        with contained("Watching memory"):
            while self._bell.wait() and not self._closed:
                self._bell.clear()
                if cell := self._board.cell:
                    self._watch(cell)

    def _watch(self, cell: int) -> None:
        board = self._board
        if self._curve:
            self._curve.begin(cell, board.started, board.start_private)
        pause, least, counted_at = safe_pause(0), None, 0.0
        while not self._bell.wait(pause) and board.cell == cell:
            if time.monotonic() - counted_at > _WORKER_SECONDS:
                board.workers, counted_at = self._workers.read() or 0, time.monotonic()
            own = self._footprint.read()
            least = min(least or board.start_private + board.workers, own + board.workers)
            limits = [limit for limit in self._limits.read(board.workers) if limit.kills]
            deadly = [limit for limit in limits if limit.name == "host_limit" or not self._soft_ram]
            limit = min(deadly or limits, key=lambda limit: room(limit.total, limit.used))
            growth = own + board.workers - least
            short = deadly and board.guarded and must_stop(limit.total, limit.used, growth)
            short = short and not (board.importing and may_finish_import(limit.name, limit.total, limit.used))
            if short and board.stopped_cell != cell:
                board.order_stop(cell, limit.name, limit.total, limit.used)
            self._record(own, growth, limit)
            if board.stopped_cell == cell or board.wants_signal:
                self._interrupt()
            pause = 2 * safe_pause(room(limit.total, limit.used))  # its looks cost more than the monitor's

    def _record(self, own: int, growth: int, limit: Limit) -> None:
        if self._curve:
            if self._curve.wants_stack(limit.total, limit.used, growth):
                faulthandler.dump_traceback(self._box["stack"], all_threads=True)
            self._curve.add(own, self._board.workers, limit.name, limit.total, limit.used)
