"""Decides what becomes of one large request: it is granted, backed by a file, or refused."""

import dataclasses
import threading
import time
from functools import partial
from types import FrameType
from typing import NamedTuple

from nbmem import _native
from nbmem.guard.allocation_hooks.disk_blocks import disk_blocks
from nbmem.guard.allocation_hooks.install import Answer
from nbmem.guard.allocation_hooks.intent import is_sure_to_be_written
from nbmem.guard.frames import is_beneath_user_code
from nbmem.guard.monitor.growth import KernelGrowth
from nbmem.guard.monitor.rules import must_stop
from nbmem.guard.monitor.shared_state import SharedState
from nbmem.guard.stops import Stop
from nbmem.probes.heap import trim_heap
from nbmem.probes.limits import LimitProbe
from nbmem.probes.procfs import Usage, kib_sum, read_file, unreclaimable
from nbmem.records import Limit

_SAME_CALL_SECONDS = 0.05
_FILLING_SECONDS = 1
_LOOK_SECONDS = 0.2
_MOST_BLOCKS = 32
_LEAST_RECOVERY_SECONDS = 0.02  # of the processor's time
_MOST_SWALLOWED = 3


class _Block(NamedTuple):
    size: int
    time: float
    thread: int
    call: tuple[int, int]

    def is_being_filled_at(self, later: "_Block") -> bool:
        """One call may allocate several results before it writes any, and so may several threads."""
        if later.thread == self.thread:
            return later.call == self.call and later.time - self.time < _SAME_CALL_SECONDS
        return later.time - self.time < _FILLING_SECONDS


class AllocationPolicy:
    def __init__(self, state: SharedState, limits: LimitProbe) -> None:
        self._state, self._limits = state, limits
        self._granted: dict[int, _Block] = {}  # by address, while they may have pages that were never written
        self._lock = threading.RLock()
        self.cell_started(None)

    def cell_started(self, spill_folder: str | None) -> None:
        disk_blocks.folder = spill_folder
        disk_blocks.forget_freed()
        self._growth = KernelGrowth(self._state.start_private)
        self._written_before = {block: block.written(exactly=True) for block in disk_blocks.blocks}
        self._next_look = self._refused_at = 0.0
        self._swallowed = 0
        self.refusal: Stop | None = None  # the latest

    @property
    def is_ignored(self) -> bool:
        """Whether the cell goes on making a request that is refused, and does nothing else about it."""
        return self._swallowed >= _MOST_SWALLOWED

    @property
    def has_blocks_on_disk(self) -> bool:
        return bool(disk_blocks.blocks)

    def answer(self, size: int, is_zeroed: bool, caller: FrameType | None) -> Answer:
        on_main_thread = threading.get_ident() == threading.main_thread().ident
        if caller is None or (on_main_thread and not is_beneath_user_code(caller)):
            return None
        request = _Block(size, time.monotonic(), threading.get_ident(), (id(caller), caller.f_lasti))
        asked_at, grant = time.process_time(), partial(self._note, request)
        with self._lock:
            if not self._exceeded(size + sum(block.size for block in self._granted.values())):
                return grant
            unwritten = self._unwritten()
            if not self._exceeded(size + sum(unwritten.values())) or _system_refuses(size):
                return grant
            trim_heap()  # what the user has freed may be all that is in the way, and malloc would have reused it
            if is_zeroed or not is_sure_to_be_written(caller):
                fits = not self._exceeded(size + sum(unwritten.values()))
                return grant if fits else lambda address: disk_blocks.add(address, size)
            filling = sum(absent for block, absent in unwritten.items() if block.is_being_filled_at(request))
            if (limit := self._exceeded(size + filling)) is None:
                return grant
            limit = dataclasses.replace(limit, used=limit.used + filling)
            self._refuse(Stop(limit, size, self._state.workers), asked_at)
            return False

    def overflow(self, *, now: bool) -> Stop | None:
        """A stop, if what this cell has written to blocks on disk would not have fitted in memory."""
        disk_blocks.forget_freed()
        if not (now or time.monotonic() >= self._next_look) or self._overflow(exactly=False) is None:
            return None
        self._next_look = time.monotonic() + _LOOK_SECONDS
        return self._overflow(exactly=True)

    def _overflow(self, *, exactly: bool) -> Stop | None:
        added = sum(one.written(exactly=exactly) - self._written_before.get(one, 0) for one in disk_blocks.blocks)
        if added <= 0 or (limit := self._exceeded(added)) is None:
            return None
        return Stop(dataclasses.replace(limit, used=min(limit.total, limit.used + added)), workers=self._state.workers)

    def cell_finished(self) -> None:
        self._written_before = {}
        disk_blocks.forget_freed()

    def _note(self, block: _Block, address: int) -> None:
        with self._lock:
            apart = [(at, one) for at, one in self._granted.items() if not -one.size < at - address < block.size]
            self._granted = dict([*apart[-_MOST_BLOCKS:], (address, block)])

    def _unwritten(self) -> dict[_Block, int]:
        absent = {address: _native.absent_bytes(address, block.size) for address, block in self._granted.items()}
        self._granted = {address: block for address, block in self._granted.items() if absent[address]}
        return {block: absent[address] for address, block in self._granted.items()}

    def _exceeded(self, size: int) -> Limit | None:
        """The limit that this much more memory would pass."""
        status = read_file("/proc/self/status")
        if unreclaimable(status) + size <= self._state.ceiling:
            return None
        growth = self._growth.measure(status) + size + self._state.workers_growth
        limits = sorted(self._limits.read(self._state.workers), key=lambda limit: limit.free)
        passed = (one for one in limits if one.kills and must_stop(Usage(one.name, one.total, one.used + size), growth))
        return next(passed, None)

    def _refuse(self, refusal: Stop, asked_at: float) -> None:
        """A cell has recovered if it asks for less, or if it did other work and has not itself filled the memory."""
        size, before = refusal.requested or 0, (self.refusal.requested or 0) if self.refusal else 0
        has_filled = self._growth.measure(read_file("/proc/self/status")) >= size
        has_worked = asked_at - self._refused_at >= _LEAST_RECOVERY_SECONDS
        has_recovered = not before or size < before or (has_worked and not has_filled)
        self._swallowed = 0 if has_recovered else self._swallowed + 1
        self.refusal, self._refused_at = refusal, time.process_time()


def _system_refuses(size: int) -> bool:
    """Linux itself fails a request for more than the machine has, and that is an ordinary error."""
    total = kib_sum(read_file("/proc/meminfo"), b"MemTotal", b"SwapTotal")
    return size >= 2**47 or (0 < total < size and read_file("/proc/sys/vm/overcommit_memory").strip() != b"1")
