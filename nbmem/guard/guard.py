"""The kernel's side of the guard: what happens as each cell starts, is stopped, and ends."""

import atexit
import dataclasses
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import psutil

from nbmem.errors import contained
from nbmem.guard.allocation_hooks.install import allocation_hooks
from nbmem.guard.allocation_hooks.policy import AllocationPolicy
from nbmem.guard.allocation_hooks.trampoline import trampolines_work_here
from nbmem.guard.black_box import BlackBox, left_behind, notebook_keys
from nbmem.guard.footprint import Footprint
from nbmem.guard.frames import runs_user_code
from nbmem.guard.imports import ImportHook
from nbmem.guard.interrupt import CellInterrupter
from nbmem.guard.loader_signals import LoaderSignals
from nbmem.guard.monitor import rlimit
from nbmem.guard.signals import StopSignal
from nbmem.guard.small_objects import SmallObjects
from nbmem.guard.stops import Stop
from nbmem.guard.supervisor import Supervisor
from nbmem.probes.limits import LimitProbe
from nbmem.probes.procfs import Usage
from nbmem.records import Cell, Incident, Limit, Process
from nbmem.units import format_bytes

_open_guards: set["Guard"] = set()


@dataclasses.dataclass
class _Run:
    serial: int
    cell: Cell
    guarded: bool
    interrupter: CellInterrupter
    policy: AllocationPolicy
    small_objects: SmallObjects
    refused: Stop | None = None


class Guard:
    def __init__(self, limits: LimitProbe) -> None:
        self._limits = limits
        self._notices: list[str] = []
        self._signal = StopSignal(self._on_signal)
        self._loader_signals = LoaderSignals(self._on_worker_death)
        self._supervisor = Supervisor(limits, self._signal.send, self._notify)
        self._state = self._supervisor.state
        self._footprint = Footprint()
        self._imports = ImportHook(self._on_import)
        self._box: BlackBox | None = None
        self._stopping = self._recording = False
        self._smallest_limit = self._serial = 0
        self._run: _Run | None = None
        self._stop: Stop | None = None
        self.own_pids = self._supervisor.pids
        _open_guards.add(self)

    def configure(self, *, stop: bool, record: bool) -> None:
        """Take up the options and the present `limits.host_limit`, also for a cell that is running."""
        if self not in _open_guards:
            return
        self._state.host_limit, self._state.ceiling = min(self._limits.host_limit or 0, 2**62), 0
        self._smallest_limit = min(limit.total for limit in self._limits.read() if limit.kills)
        if record != self._recording or (stop != self._stopping and not self._box):
            self._restart_monitor(stop, record)
        self._stopping, self._recording = stop, record
        if stop:
            self._signal.install()
            self._imports.install()
            if trampolines_work_here():
                allocation_hooks.install(self._refuses, self._raise_later)
        else:
            allocation_hooks.uninstall()
            self._imports.uninstall()
            self._loader_signals.unwrap()
        if self._run:
            self._enable(self._run)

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
        self._state.begin(time.monotonic(), self._footprint.read())
        policy, small_objects = AllocationPolicy(self._state, self._limits), SmallObjects(self._limits)
        self._run = _Run(self._serial, cell, guarded, CellInterrupter(self._explain), policy, small_objects)
        self._enable(self._run)
        if self._box:
            self._box.cell_started(self._serial, cell)
        self._state.cell = self._serial
        self._supervisor.wake()

    def cell_finished(self) -> Stop | None:
        """Stop guarding, and return what the guard did in this cell."""
        if (run := self._run) is None:
            return self._stop
        self._state.cell = 0
        rlimit.lift(self._state, os.getpid())
        allocation_hooks.disable()
        run.interrupter.finish()
        self._stop = self._outcome(run)
        self._run = None
        if self._box:
            self._box.cell_finished(run.serial)
        if self._stopping:
            self._loader_signals.wrap()
        return self._stop

    @contextmanager
    def left_to_finish(self) -> Iterator[None]:
        """For IPython's own work inside a cell, which a failed allocation would break."""
        self._state.must_finish = True
        rlimit.lift(self._state, os.getpid())
        try:
            yield
        finally:
            self._state.must_finish = False

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices

    def close(self) -> None:
        if self in _open_guards:
            self.cell_finished()
            self.configure(stop=False, record=False)
            self._supervisor.close()
            self._footprint.close()
            self._signal.uninstall()
            _open_guards.discard(self)

    def _restart_monitor(self, stop: bool, record: bool) -> None:
        self._supervisor.stop()
        if self._box:
            self._box.discard()
        self._box = self._open_box() if record else None
        if stop or self._box:
            self._supervisor.start(self._box.monitor_files if self._box else {})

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

    def _enable(self, run: _Run) -> None:
        self._state.guarded = self._stopping and run.guarded
        if self._state.guarded:
            self._signal.install()
            allocation_hooks.enable(self._smallest_limit)

    def _refuses(self, size: int, caller: FrameType | None) -> bool:
        run = self._run
        if run is None or (limit := run.policy.limit_exceeded_by(size, caller)) is None:
            return False
        run.refused = run.refused or Stop(limit, size, self._state.workers)
        self._state.request_stop(run.serial, Usage(limit.name, limit.total, limit.used))
        run.interrupter.request_stop(already_raising=True)
        return True

    def _raise_later(self, exception: BaseException) -> None:
        if self._run:
            self._run.interrupter.postpone(exception)
            self._state.wants_signal = True

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if (interrupter := self._handle_signal(frame)) and interrupter.may_raise_in(frame):
            raise interrupter.take_due()

    def _handle_signal(self, frame: FrameType | None) -> CellInterrupter | None:
        run, state = self._run, self._state
        if run is None or state.cell != run.serial or not state.needs_signal(run.serial):
            self._signal.pass_on(frame)
            return None
        state.signals_handled += 1
        # The C call has returned, and a traceback needs memory. Threads that a clean-up waits for stay limited.
        if not (runs_user_code(frame) and run.interrupter.is_cleaning_up):
            rlimit.lift(state, os.getpid())
        with contained("Stopping the cell"):
            if state.stopped_cell == run.serial:
                run.interrupter.request_stop()
                run.interrupter.may_hang = state.ended_count > 0
                run.interrupter.stop_threads()
                self._loader_signals.wrap()
            if state.nears_rlimit:
                state.nears_rlimit = False
                if runs_user_code(frame) and not state.must_finish and (error := run.small_objects.error_due()):
                    run.interrupter.postpone(error)
            if state.wants_signal and run.interrupter.postponed is None:
                state.wants_signal = False
                self._enable(run)
        return run.interrupter

    def _explain(self) -> str:
        return self._requested_stop().message

    def _requested_stop(self) -> Stop:
        state = self._state
        limit = Limit(state.limit_name.decode(), state.limit_total, state.limit_used, kills=True)
        stop = (self._run and self._run.refused) or Stop(limit, workers=state.workers_at_stop)
        ended = tuple(state.ended[: state.ended_count])
        return dataclasses.replace(stop, ended_workers=ended, growing_process=self._growing_process())

    def _outcome(self, run: _Run) -> Stop | None:
        state = self._state
        if state.stopped_cell == run.serial:
            if run.interrupter.has_acted or state.ended_count or state.rlimit_cell == run.serial:
                return self._requested_stop()
            used, total = format_bytes(state.limit_used), format_bytes(state.limit_total)
            self._notify(f"The cell finished with memory nearly full: {used} of {total}.")
        if other := self._growing_process():
            name, size = other.command or "unknown", format_bytes(other.bytes)
            self._notify(f"Memory is running short because process {other.pid} ({name}) has grown to {size}.")
        return None

    def _growing_process(self) -> Process | None:
        if not (pid := self._state.growing_pid):
            return None
        user = command = None
        with suppress(psutil.Error, OSError, KeyError):
            process = psutil.Process(pid)
            command, user = process.name(), process.username()
        return Process(pid, self._state.growing_held, user, command)

    def _on_import(self, under_way: bool) -> None:
        if self._run:
            self._state.must_finish = under_way

    def _on_worker_death(self, message: str) -> None:
        if self._run is None and not self._state.ended_count:
            self._notify(f"A worker died while the kernel was idle: {message[:200]}")

    def _notify(self, notice: str) -> None:
        if notice not in self._notices and len(self._notices) < 10:
            self._notices.append(notice)

    def _close_in_child(self) -> None:
        """A forked child shares the monitor's state and the black box with the kernel, and must touch neither."""
        rlimit.lift(self._state, os.getpid())
        self._supervisor.close_in_child()
        if self._run:
            self._run.interrupter.cancel()
        self._run = self._box = None


def _after_fork() -> None:
    allocation_hooks.disable()
    while _open_guards:
        _open_guards.pop()._close_in_child()


def _close_all() -> None:
    for guard in list(_open_guards):
        guard.close()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
