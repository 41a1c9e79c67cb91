"""Whether memory that the failed cell has no use for is the reason that it failed."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nbmem.diagnose.facts.shortage import NOTABLE, Shortage
from nbmem.diagnose.facts.unused import Unused

T = TypeVar("T")


def could_help(shortage: Shortage, size: int) -> bool:
    failure = shortage.failure
    return size >= NOTABLE and not (shortage.is_hopeless or failure.resource == "shared-memory" or failure.in_worker)


def is_enough(shortage: Shortage, size: int, made_now: int = 0) -> bool:
    """`made_now` of the needless bytes were made by the failed cell itself.

    Covering the shortfall is not all: a cell that was still growing would soon fail again.
    """
    missing = shortage.shortfall if shortage.requested else shortage.free or 0
    return could_help(shortage, size) and size >= max(missing, _built(shortage, made_now))


def fewest(shortage: Shortage, items: Sequence[T], size: Callable[[T], int], made_now: int = 0) -> list[T]:
    """The few items that cover the shortfall, and leave the cell room to go on."""
    wanted = shortage.shortfall + _built(shortage, made_now) + shortage.requested // 2
    largest_first = sorted(items, key=size, reverse=True)
    if shortage.requested and (enough := [item for item in largest_first if size(item) >= wanted]):
        return enough[-1:]
    chosen: list[T] = []
    for item in largest_first:
        freed = sum(map(size, chosen))
        if shortage.requested and freed >= wanted:
            break
        if freed < shortage.shortfall or 10 * size(item) >= freed:
            chosen.append(item)
    return chosen


def in_the_way(shortage: Shortage, groups: Sequence[Unused]) -> Unused | None:
    """The fewest of these groups, as one."""
    made_now = sum(group.made_now for group in groups)
    chosen = fewest(shortage, groups, lambda group: group.bytes, made_now)
    if not could_help(shortage, size := sum(group.bytes for group in chosen)):
        return None
    return Unused(
        kind=chosen[0].kind,
        names=tuple(name for group in chosen for name in group.names),
        bytes=size,
        made_now=made_now,
        outputs=tuple(name for group in chosen for name in group.outputs),
        last_used_in=max(group.last_used_in or 0 for group in chosen) or None,
        is_optimizer=all(group.is_optimizer for group in chosen),
    )


def _built(shortage: Shortage, made_now: int) -> int:
    """What the cell and its workers had taken for their own work when it failed."""
    return max(shortage.taken, shortage.rise - made_now) + (shortage.stop.workers if shortage.stop else 0)
