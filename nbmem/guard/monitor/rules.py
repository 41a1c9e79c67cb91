"""When a cell has to stop, and how soon to look again."""

MIB = 2**20

_LARGEST_LIBRARY = 512 * MIB
_FASTEST_GROWTH = 16 * 1024 * MIB  # bytes a second, of many threads filling huge pages


def margin_below(total: int) -> int:
    """Enough to stop a cell, show its traceback and diagnose it. A large machine needs no more than a small one."""
    return min(total // 10, 512 * MIB)


def room(total: int, used: int) -> int:
    """What is left before the margin begins; negative inside it."""
    return total - margin_below(total) - used


def must_stop(total: int, used: int, growth: int) -> bool:
    """Whether a cell that has added `growth` to `used` has gone too far.

    A cell that starts inside the margin may grow a little, or the user could not even free anything.
    """
    free_before = total - (used - growth)
    grace = max(4 * MIB, min(margin_below(total) // 3, free_before // 2))
    return room(total, used) < 0 and growth > grace


def may_finish_import(name: str, total: int, used: int) -> bool:
    """An import runs on until the last moment. `host_limit` need not kill, so there any library has room to load."""
    return total - used > (-_LARGEST_LIBRARY if name == "host_limit" else margin_below(total) // 4)


def safe_pause(room_left: int) -> float:
    """Seconds for which memory can go unwatched."""
    return min(max(room_left / _FASTEST_GROWTH, 0.01), 0.1)
