"""When a cell has to stop, and how soon to look again."""

from nbmem.probes.procfs import Usage
from nbmem.units import MIB

_LARGEST_LIBRARY = 512 * MIB
_FASTEST_GROWTH = 16 * 1024 * MIB  # bytes a second, of many threads filling huge pages


def margin_below(total: int) -> int:
    """Enough to stop a cell, show its traceback and diagnose it. A large machine needs no more than a small one."""
    return min(total // 10, 512 * MIB)


def room(limit: Usage) -> int:
    """What is left before the margin begins; negative inside it."""
    return limit.free - margin_below(limit.total)


def must_stop(limit: Usage, growth: int) -> bool:
    """Whether a cell that has added `growth` to the use of `limit` has gone too far.

    A cell that starts inside the margin may grow a little, or the user could not even free anything.
    """
    free_before = limit.free + growth
    grace = max(4 * MIB, min(margin_below(limit.total) // 3, free_before // 2))
    return room(limit) < 0 and growth > grace


def may_finish(limit: Usage) -> bool:
    """An import or a traceback runs on until the last moment. `host_limit` need not kill, so there they get more."""
    return limit.free > (-_LARGEST_LIBRARY if limit.name == "host_limit" else margin_below(limit.total) // 4)


def safe_pause(room_left: int) -> float:
    """Seconds for which memory can go unwatched."""
    return min(max(room_left / _FASTEST_GROWTH, 0.01), 0.1)
