"""Keeps something watching the kernel: the monitor process where it can run, and a thread elsewhere."""

import subprocess
import sys
from collections.abc import Callable
from typing import BinaryIO

from nbmem.errors import log
from nbmem.guard.link import MonitorLink, share_board
from nbmem.guard.monitor.board import Board
from nbmem.guard.poller import Poller
from nbmem.guard.signals import STACK_SIGNAL, STOP_SIGNAL, stop_writing_stacks, write_stacks_to
from nbmem.probes.limits import LimitProbe

_MOST_RESTARTS = 2
_THREAD_INSTEAD = "A thread watches memory instead, and can stop only cells that grow in small steps."


class Watcher:
    def __init__(self, limits: LimitProbe, interrupt: Callable[[], None], notify: Callable[[str], None]) -> None:
        self._limits, self._interrupt, self._notify = limits, interrupt, notify
        self._board_file: BinaryIO | None = None
        self._running: MonitorLink | Poller | None = None
        self._box: dict[str, int] = {}
        self._restarts = 0
        self.pids: set[int] = set()
        self.board = Board()
        if sys.platform == "linux":
            try:
                self.board, self._board_file = share_board()
            except OSError:
                log.warning("no memory can be shared with a monitor", exc_info=True)

    def start(self, box: dict[str, int]) -> None:
        """`box` has the descriptors of the black box's files, or is empty."""
        self.stop()
        self._box = box
        self._running = self._start_monitor() or Poller(
            self.board, self._limits, box, self._interrupt, soft_ram=sys.platform != "linux"
        )
        self._running.wake()

    def wake(self) -> None:
        if isinstance(self._running, MonitorLink) and not self._running.wake():
            self._restarts += 1
            remedy = "A new one has taken over." if self._restarts <= _MOST_RESTARTS else _THREAD_INSTEAD
            self._notify(f"The process that watches memory has died. {remedy}")
            self.start(self._box)
        elif isinstance(self._running, Poller):
            self._running.wake()

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running.close()
        if isinstance(running, MonitorLink):
            stop_writing_stacks()
        self.pids.clear()

    def let_go(self) -> None:
        """In a forked child, whose copy of the line would keep the monitor from seeing the kernel die."""
        if isinstance(self._running, MonitorLink):
            self._running.close()
        self._running = None

    def close(self) -> None:
        self.stop()
        if self._board_file:
            self._board_file.close()

    def _start_monitor(self) -> MonitorLink | None:
        if self._board_file is None or self._restarts > _MOST_RESTARTS:
            return None
        if self._box:
            write_stacks_to(self._box["stack"])
        try:
            link = MonitorLink(self._board_file.fileno(), self._limits.cgroups, self._box, STOP_SIGNAL, STACK_SIGNAL)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            stop_writing_stacks()
            self._notify(f"The process that watches memory could not start ({error}). {_THREAD_INSTEAD}")
            return None
        self.pids.add(link.pid)
        return link
