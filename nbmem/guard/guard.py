"""The kernel's side of the guard: what happens as each cell starts, is stopped, and ends."""

import atexit
import dataclasses
import os
import time
from contextlib import suppress
from types import FrameType

import psutil

from nbmem.errors import contained
from nbmem.guard.black_box import BlackBox, left_behind, notebook_keys
from nbmem.guard.brake import Brake
from nbmem.guard.footprint import Footprint
from nbmem.guard.frames import runs_user_code
from nbmem.guard.gatekeeper import gatekeeper
from nbmem.guard.gates import gates_work_here
from nbmem.guard.imports import ImportWatch
from nbmem.guard.judge import Judge
from nbmem.guard.loader_signals import LoaderSignals
from nbmem.guard.monitor import clamp
from nbmem.guard.signals import StopSignal
from nbmem.guard.stops import Stop
from nbmem.guard.watcher import Watcher
from nbmem.probes.limits import LimitProbe
from nbmem.records import Cell, Incident, Limit, Process
from nbmem.units import format_bytes

_open_guards: set["Guard"] = set()


@dataclasses.dataclass
class _Run:
    serial: int
    cell: Cell
    guarded: bool
    brake: Brake
    judge: Judge
    refused: Stop | None = None


class Guard:
    def __init__(self, limits: LimitProbe) -> None:
        self._limits = limits
        self._notices: list[str] = []
        self._signal = StopSignal(self._on_signal)
        self._loader_signals = LoaderSignals(self._on_worker_death)
        self._watcher = Watcher(limits, self._signal.send, self._notify)
        self._board = self._watcher.board
        self._footprint = Footprint()
        self._imports = ImportWatch(self._on_import)
        self._box: BlackBox | None = None
        self._stopping = self._recording = False
        self._smallest_limit = self._serial = 0
        self._run: _Run | None = None
        self._stop: Stop | None = None
        self.own_pids = self._watcher.pids
        _open_guards.add(self)

    def configure(self, *, stop: bool, record: bool) -> None:
        """Take up the options and the present `limits.host_limit`, also for a cell that is running."""
        if self not in _open_guards:
            return
        self._board.host_limit, self._board.ceiling = min(self._limits.host_limit or 0, 2**62), 0
        self._smallest_limit = min(limit.total for limit in self._limits.read() if limit.kills)
        if record != self._recording or (stop != self._stopping and not self._box):
            self._restart_watcher(stop, record)
        self._stopping, self._recording = stop, record
        if stop:
            self._signal.install()
            self._imports.install()
            if gates_work_here():
                gatekeeper.install(self._refuses, self._raise_later)
        else:
            gatekeeper.uninstall()
            self._imports.uninstall()
            self._loader_signals.unwrap()
        if self._run:
            self._arm(self._run)

    def recover(self) -> Incident | None:
        """The death of this notebook's previous kernel, once."""
        boxes = left_behind(notebook_keys())
        if not boxes:
            return None
        from nbmem.guard.post_mortem import examine

        incident = examine(boxes[0])
        for box in boxes:
            box.remove()
        return incident

    def cell_started(self, cell: Cell, *, guarded: bool = True) -> None:
        if self not in _open_guards:
            return
        self.cell_finished()
        self._stop, self._serial = None, self._serial + 1
        self._imports.forget()
        self._board.begin(time.monotonic(), self._footprint.read())
        self._run = _Run(self._serial, cell, guarded, Brake(self._explain), Judge(self._board, self._limits))
        self._arm(self._run)
        if self._box:
            self._box.cell_started(self._serial, cell)
        self._board.cell = self._serial
        self._watcher.wake()

    def cell_finished(self) -> Stop | None:
        """Stand down, and return what the guard did in this cell."""
        if (run := self._run) is None:
            return self._stop
        self._board.cell = 0
        clamp.lift(self._board, os.getpid())
        gatekeeper.disarm()
        run.brake.finish()
        self._stop = self._outcome(run)
        self._run = None
        if self._box:
            self._box.cell_finished(run.serial)
        if self._stopping:
            self._loader_signals.wrap()
        return self._stop

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices

    def close(self) -> None:
        if self in _open_guards:
            self.cell_finished()
            self.configure(stop=False, record=False)
            self._watcher.close()
            self._footprint.close()
            self._signal.uninstall()
            _open_guards.discard(self)

    def _restart_watcher(self, stop: bool, record: bool) -> None:
        self._watcher.stop()
        if self._box:
            self._box.discard()
        self._box = self._open_box() if record else None
        if stop or self._box:
            self._watcher.start(self._box.watchers_files if self._box else {})

    def _open_box(self) -> BlackBox | None:
        if not (keys := notebook_keys()):
            return None
        try:
            box = BlackBox(keys)
        except OSError as error:
            self._notify(f"If the kernel dies, nbmem cannot say why, since it cannot keep a black box ({error}).")
            return None
        if self._run:
            box.cell_started(self._run.serial, self._run.cell)
        return box

    def _arm(self, run: _Run) -> None:
        self._board.guarded = self._stopping and run.guarded
        if self._board.guarded:
            self._signal.install()
            gatekeeper.arm(self._smallest_limit)

    def _refuses(self, size: int, caller: FrameType | None) -> bool:
        run = self._run
        if run is None or (limit := run.judge.limit_exceeded_by(size, caller)) is None:
            return False
        run.refused = run.refused or Stop(limit, size, self._board.workers)
        self._board.order_stop(run.serial, limit.name, limit.total, limit.used)
        run.brake.engage(already_raising=True)
        return True

    def _raise_later(self, exception: BaseException) -> None:
        if self._run:
            self._run.brake.postpone(exception)
            self._board.wants_signal = True

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if (brake := self._answer_signal(frame)) and brake.may_raise_in(frame):
            raise brake.take_due()

    def _answer_signal(self, frame: FrameType | None) -> Brake | None:
        run, board = self._run, self._board
        if run is None or board.cell != run.serial or not (board.stopped_cell == run.serial or board.wants_signal):
            self._signal.pass_on(frame)
            return None
        board.answers += 1
        # The C call has returned, and a traceback needs memory. Threads that a clean-up waits for stay clamped.
        if not (runs_user_code(frame) and run.brake.is_cleaning_up):
            clamp.lift(board, os.getpid())
        with contained("Stopping the cell"):
            if board.stopped_cell == run.serial:
                run.brake.engage()
                run.brake.may_hang = board.ended_count > 0
                run.brake.stop_threads()
                self._loader_signals.wrap()
            if board.wants_signal and run.brake.postponed is None:
                board.wants_signal = False
                self._arm(run)
        return run.brake

    def _explain(self) -> str:
        return self._ordered_stop().message

    def _ordered_stop(self) -> Stop:
        board = self._board
        limit = Limit(board.limit_name.decode(), board.limit_total, board.limit_used, kills=True)
        stop = (self._run and self._run.refused) or Stop(limit, workers=board.workers_at_stop)
        ended = tuple(board.ended[: board.ended_count])
        return dataclasses.replace(stop, ended_workers=ended, growing_process=self._neighbour())

    def _outcome(self, run: _Run) -> Stop | None:
        board = self._board
        if board.stopped_cell == run.serial:
            if run.brake.has_acted or board.ended_count or board.clamped_cell == run.serial:
                return self._ordered_stop()
            used, total = format_bytes(board.limit_used), format_bytes(board.limit_total)
            self._notify(f"The cell finished with memory nearly full: {used} of {total}.")
        if neighbour := self._neighbour():
            name, size = neighbour.command or "unknown", format_bytes(neighbour.bytes)
            self._notify(f"Memory is running short because process {neighbour.pid} ({name}) has grown to {size}.")
        return None

    def _neighbour(self) -> Process | None:
        if not (pid := self._board.neighbour):
            return None
        user = command = None
        with suppress(psutil.Error, OSError, KeyError):
            process = psutil.Process(pid)
            command, user = process.name(), process.username()
        return Process(pid, self._board.neighbour_held, user, command)

    def _on_import(self, under_way: bool) -> None:
        if self._run:
            self._board.importing = under_way

    def _on_worker_death(self, message: str) -> None:
        if self._run is None and not self._board.ended_count:
            self._notify(f"A worker died while the kernel was idle: {message[:200]}")

    def _notify(self, notice: str) -> None:
        if notice not in self._notices and len(self._notices) < 10:
            self._notices.append(notice)

    def _leave_to_parent(self) -> None:
        """A forked child shares the board and the black box with the kernel, and must touch neither."""
        clamp.lift(self._board, os.getpid())
        self._watcher.let_go()
        if self._run:
            self._run.brake.release()
        self._run = self._box = None


def _after_fork() -> None:
    gatekeeper.disarm()
    while _open_guards:
        _open_guards.pop()._leave_to_parent()


def _close_all() -> None:
    for guard in list(_open_guards):
        guard.close()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
