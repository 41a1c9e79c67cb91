"""The loop that decides when a cell must stop. The monitor process and the monitor thread give it their readings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from nbmem.probes.procfs import Usage

from .crash_timeline import CrashTimeline
from .rules import may_finish, must_stop
from .shared_state import SharedState
from .stack_sampler import StackSampler


class MemoryReading(NamedTuple):
    limit: Usage  # the tightest
    own: int
    workers: int
    growth: int  # of the kernel and its workers, in this cell
    waited: bool  # since the last reading, the cell's thread has slept or left the growing to others
    kills: bool = True  # otherwise the reading is only recorded


class Monitor(ABC):
    def __init__(self, state: SharedState, box: dict[str, int]) -> None:
        """`box` has the descriptor of the file for stacks, and those of the black box if there is one."""
        self._state, self._stack_file = state, box["stack"]
        self._timeline = CrashTimeline(box["curve"]) if "curve" in box else None

    def watch(self, cell: int) -> None:
        state, timeline = self._state, self._timeline
        self._stacks = StackSampler(self._stack_file, self._dump_stack)
        if timeline:
            timeline.begin(cell, state.started, state.start_private)
        for limit, own, workers, growth, waited, kills in self._readings(cell):
            self._stacks.look(limit, growth, waited)
            short = kills and state.guarded and must_stop(limit, growth)
            short = short and not (state.must_finish and may_finish(limit))
            if short and state.stopped_cell != cell:
                state.request_stop(cell, limit)
            self._enforce(cell, limit, short)
            if timeline:
                timeline.has_stack = self._stacks.has_stack
                timeline.add(own, workers, limit)

    @abstractmethod
    def _readings(self, cell: int) -> Iterator[MemoryReading]:
        """Read and pause in turn, until the cell ends."""

    @abstractmethod
    def _dump_stack(self) -> None:
        """Have the kernel's stack written to its file."""

    @abstractmethod
    def _enforce(self, cell: int, limit: Usage, short: bool) -> None:
        """Act on a reading. `short` says that this one, and not only an earlier one, calls for a stop."""
