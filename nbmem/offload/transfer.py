"""One move of many blocks, which leaves every object usable however it ends."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from nbmem.errors import Refusal
from nbmem.offload.allocations import Block, forget_freed, is_device
from nbmem.offload.copy import Switch, copy_of
from nbmem.offload.find import without_torch_overrides
from nbmem.offload.spill_file import SpillFile
from nbmem.units import MIB

LONG_MOVE = 256 * MIB
FILE_SIZE = 256 * MIB  # blocks share a file up to this size, since each file takes a descriptor


class Transfer:
    def __init__(self, route: Mapping[Block, str], folder: Path, report: Callable[[int, int], None]) -> None:
        """`route` gives each block's destination."""
        self._route, self._folder, self._report = route, folder, report
        self._origins = {block: block.place for block in route}
        self._homes = {block: block.home for block in route}
        self._done, self._total = 0, sum(block.size for block in route)

    def run(self) -> None:
        forget_freed()
        try:
            self._move(self._route)
        except BaseException as error:
            self._roll_back()
            if not isinstance(error, OSError | MemoryError | RuntimeError):
                raise
            reason = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200] or "out of memory"
            raise Refusal(f"The move stopped ({reason.rstrip('.')}); every object is still usable.") from None

    def _roll_back(self) -> None:
        """A model can be used with half of it on disk, but not with half of it off its device."""
        self._total = 0
        crossed = {
            block: origin
            for block, origin in self._origins.items()
            if block.place != origin and (is_device(origin) or is_device(block.place))
        }
        with suppress(OSError, MemoryError, RuntimeError):  # no value is lost, and `restore` can finish this
            self._move(crossed)

    def _move(self, route: Mapping[Block, str]) -> None:
        with without_torch_overrides():
            for block, place in route.items():
                if place != "disk":
                    self._commit(block, place, copy_of(block).copy_to(place, self._advance))
            for batch in _batches([block for block, place in route.items() if place == "disk"]):
                self._spill(batch)

    def _spill(self, blocks: Sequence[Block]) -> None:
        offsets = []
        with closing(SpillFile(self._folder)) as file:
            for block in blocks:
                offsets.append(file.start_block())
                for piece in copy_of(block).pieces():
                    file.write(piece)
                    self._advance(len(piece))
            mapping = file.map()
        for block, offset in zip(blocks, offsets, strict=True):
            self._commit(block, "disk", copy_of(block).map_from(mapping, offset))

    def _commit(self, block: Block, place: str, switch: Switch) -> None:
        try:
            switch()
            block.set_place(place, self._homes[block])
        except BaseException:  # an interrupt between two views would part them for good
            switch()
            block.set_place(place, self._homes[block])
            raise

    def _advance(self, size: int) -> None:
        before, self._done = self._done, self._done + size
        if self._total >= LONG_MOVE and 100 * self._done // self._total > 100 * before // self._total:
            self._report(self._done, self._total)


def _batches(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    batch: list[Block] = []
    size = 0
    for block in blocks:
        batch.append(block)
        if (size := size + block.size) >= FILE_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
