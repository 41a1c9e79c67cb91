"""Keeps a monitor running: a process where that is possible, and a thread elsewhere."""

import subprocess
import sys
from collections.abc import Callable
from typing import BinaryIO

from nbmem.errors import log
from nbmem.guard.awaited_workers import report_awaited
from nbmem.guard.monitor.shared_state import SharedState
from nbmem.guard.monitor_process import MonitorProcess, create_shared_state
from nbmem.guard.signals import (
    AWAITED_SIGNAL,
    STACK_SIGNAL,
    STOP_SIGNAL,
    answer_awaited,
    stop_writing_stacks,
    write_stacks_to,
)
from nbmem.guard.stacks import stack_file
from nbmem.guard.thread_monitor import ThreadMonitor
from nbmem.probes.limits import LimitProbe

_MOST_RESTARTS = 2
_THREAD_INSTEAD = "A thread watches memory instead, and can stop only cells that grow in small steps."


class Supervisor:
    def __init__(self, limits: LimitProbe, interrupt: Callable[[], None], notify: Callable[[str], None]) -> None:
        self._limits, self._interrupt, self._notify = limits, interrupt, notify
        self._state_file: BinaryIO | None = None
        self._running: MonitorProcess | ThreadMonitor | None = None
        self._box: dict[str, int] = {}
        self._restarts = 0
        self.pids: set[int] = set()
        self.state = SharedState()
        if sys.platform == "linux":
            try:
                self.state, self._state_file = create_shared_state()
            except OSError:
                log.warning("no memory can be shared with a monitor", exc_info=True)

    def start(self, box: dict[str, int]) -> None:
        """`box` has the descriptors of the black box's files, or is empty."""
        self.stop()
        self._box, files = box, box | {"stack": stack_file.open(box.get("stack"))}
        self._running = self._start_monitor(files) or ThreadMonitor(
            self.state, self._limits, files, self._interrupt, soft_ram=sys.platform != "linux"
        )
        self._running.wake()

    def wake(self) -> None:
        if isinstance(self._running, MonitorProcess) and not self._running.wake():
            self._restarts += 1
            remedy = "A new one has taken over." if self._restarts <= _MOST_RESTARTS else _THREAD_INSTEAD
            self._notify(f"The process that watches memory has died. {remedy}")
            self.start(self._box)
        elif isinstance(self._running, ThreadMonitor):
            self._running.wake()

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running.close()
        if isinstance(running, MonitorProcess):
            stop_writing_stacks()
            answer_awaited(None)
        stack_file.close()
        self.pids.clear()

    def close_in_child(self) -> None:
        """In a forked child, whose copy of the socket would keep the monitor from seeing the kernel die."""
        if isinstance(self._running, MonitorProcess):
            self._running.close()
        self._running = None

    def close(self) -> None:
        self.stop()
        if self._state_file:
            self._state_file.close()

    def _start_monitor(self, files: dict[str, int]) -> MonitorProcess | None:
        if self._state_file is None or self._restarts > _MOST_RESTARTS:
            return None
        write_stacks_to(files["stack"])
        answers = answer_awaited(lambda _, frame: report_awaited(self.state, frame))
        signals = [STOP_SIGNAL, STACK_SIGNAL, AWAITED_SIGNAL if answers else 0]
        try:
            process = MonitorProcess(self._state_file.fileno(), self._limits.cgroups, files, signals)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            stop_writing_stacks()
            answer_awaited(None)
            self._notify(f"The process that watches memory could not start ({error}). {_THREAD_INSTEAD}")
            return None
        self.pids.add(process.pid)
        return process
