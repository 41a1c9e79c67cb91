"""One cell, watched: look at memory, and when it runs short, take steps of rising force."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from . import clamp
from .board import Board
from .curve import Curve
from .family import Family
from .files import held, kib, read
from .gauges import Gauges, Level
from .growth import Growth
from .neighbours import Neighbours
from .rules import margin_below, may_finish_import, must_stop, safe_pause

_URGENT_PAUSE = 0.003
_SHARE_OF_A_CORE = 0.006  # for looking; chores and waking take the rest of 2%
_SIGNAL_SECONDS = 0.02
_LAST_MOMENT_SECONDS = 0.1  # a busy machine may keep the monitor waiting about this long


class Kernel(NamedTuple):
    pid: int
    board: Board
    stop_signal: int
    stack_signal: int

    def signal(self, number: int) -> None:
        with suppress(OSError):
            os.kill(self.pid, number)


class Watch:
    def __init__(self, kernel: Kernel, gauges: Gauges, curve: Curve | None) -> None:
        self._kernel, self._board, self._gauges, self._curve = kernel, kernel.board, gauges, curve
        self._family, self._neighbours = Family(kernel.pid), Neighbours()
        self.cell = 0

    def begin(self, cell: int) -> None:
        board = self._board
        self.cell = cell
        self._growth = Growth(board.start_private)
        self._others_before: dict[str, int] = {}
        self._level_name, self._most_used, self._last_look, self._rate = "", 0, 0.0, 0.0
        self._signalled_at = 0.0
        self._answers_at_signal = -1
        self._aborts_if_clamped: bool | None = None
        self._gauges.find_limited()
        self._family.begin(board.started)
        if self._curve:
            self._curve.begin(cell, board.started, board.start_private)

    def look(self) -> float:
        """Read, act, record, and return the seconds until the next look."""
        began, board = time.process_time(), self._board
        status = read(f"/proc/{self._kernel.pid}/status")
        self._family.refresh()
        own, workers = held(status), self._family.held
        declared = Level("host_limit", board.host_limit, own + workers)
        levels = self._gauges.shared_levels() + ([declared] if declared.total else [])
        if not levels or not own or board.cell != self.cell:
            return safe_pause(0)
        level = min(levels, key=lambda each: each.room)
        own_growth = self._growth.measure(status)
        growth = own_growth + self._family.growth
        self._track(level, own)
        if self._curve and self._curve.wants_stack(level.total, level.used, growth):
            self._kernel.signal(self._kernel.stack_signal)
        self._act(level, own_growth, status)
        if self._curve:
            self._curve.add(own, workers, *level)
        affordable_pause = min((time.process_time() - began) / _SHARE_OF_A_CORE, 0.1)
        self._watch_neighbours(level, own + workers, growth)
        return self._pace(level, declared, affordable_pause)

    def _pace(self, level: Level, declared: Level, affordable_pause: float) -> float:
        urgent = level.room < self._rate * _LAST_MOMENT_SECONDS and self._rate > margin_below(level.total)
        # A cgroup and the machine count new workers at once, but `host_limit` has only the monitor's count.
        room = min(level.room, declared.room - self._family.uncertain) if declared.total else level.room
        self._family.do_chores(haste=10 if urgent or room < 0 <= level.room else 1)
        return _URGENT_PAUSE if urgent else max(safe_pause(room), affordable_pause)

    def _track(self, level: Level, own: int) -> None:
        now, board = time.monotonic(), self._board
        if level.name != self._level_name:
            self._level_name, self._most_used = level.name, level.used
        # Only new heights count, so that a steady sawtooth is cheap to watch.
        latest_rate = (level.used - self._most_used) / (now - self._last_look)
        self._rate = max(latest_rate, self._rate * 0.7)
        self._last_look, self._most_used = now, max(level.used, self._most_used)
        board.workers, board.workers_growth, board.ceiling = self._family.held, self._family.growth, own + level.room

    def _act(self, level: Level, own_growth: int, status: bytes) -> None:
        board = self._board
        short = board.guarded and must_stop(level.total, level.used, own_growth + self._family.growth)
        short = short and not (board.importing and may_finish_import(*level))
        if short and board.stopped_cell != self.cell:
            board.order_stop(self.cell, *level)
        if short:
            self._end_growing_workers(level, own_growth)
        if board.stopped_cell == self.cell or board.wants_signal:
            self._signal()
        if short and own_growth > 0 and self._is_last_moment(level):
            self._clamp(kib(status, b"VmData:") + max(0, level.free) // 3)
        if board.clamped_cell == self.cell:
            for worker in self._family.workers:
                clamp.lift(board, worker.pid)

    def _signal(self) -> None:
        """Ask again and again, since the cell may swallow the exception."""
        if time.monotonic() - self._signalled_at >= _SIGNAL_SECONDS:
            self._signalled_at, self._answers_at_signal = time.monotonic(), self._board.answers
            self._kernel.signal(self._kernel.stop_signal)

    def _end_growing_workers(self, level: Level, own_growth: int) -> None:
        """Stopping the cell does not stop its workers, and a pool would wait for them."""
        margin = margin_below(level.total)
        if self._family.growth <= own_growth and level.free > margin // 2:
            return
        workers = self._family.workers
        largest = max((worker.growth for worker in workers), default=0)
        for worker in workers:
            is_hog = worker.growth >= max(largest // 2, margin // (2 * len(workers)))
            if is_hog and worker.pid not in self._board.ended[: self._board.ended_count] and worker.end():
                self._board.note_ended(worker.pid)

    def _is_last_moment(self, level: Level) -> bool:
        if self._aborts_if_clamped is None:
            self._aborts_if_clamped = _has_mapped(self._kernel.pid, b"polars")
        margin = margin_below(level.total)
        if self._aborts_if_clamped or self._board.answers != self._answers_at_signal:
            return level.free < margin // 4
        return level.free < max(margin // 2, self._rate * _LAST_MOMENT_SECONDS)

    def _clamp(self, size: int) -> None:
        board, pid = self._board, self._kernel.pid
        if clamp.is_imposed(board, pid):
            return
        board.clamped_cell = self.cell
        clamp.impose(board, pid, size)
        if board.cell != self.cell:  # it ended meanwhile, and the kernel has already looked for a clamp to lift
            clamp.lift(board, pid)
        elif self._curve:
            self._curve.clamped = True

    def _watch_neighbours(self, level: Level, ours: int, our_growth: int) -> None:
        if level.name == "host_limit" or not self._board.guarded:
            return
        margin, others = margin_below(level.total), level.used - ours
        their_growth = others - self._others_before.setdefault(level.name, others)
        if their_growth <= max(our_growth, margin // 2):
            self._neighbours.refresh_baseline()
        elif level.room < 0:
            family = {self._kernel.pid, *(worker.pid for worker in self._family.workers)}
            if grower := self._neighbours.find_grower(family, at_least=their_growth // 3):
                self._board.neighbour, self._board.neighbour_held = grower


def _has_mapped(pid: int, library: bytes) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        return any(library in line for line in maps)
    return False
