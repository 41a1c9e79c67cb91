"""What it means for the guard to stop a cell."""

from dataclasses import dataclass

from nbmem.records import Limit, Process, Record
from nbmem.units import MIB


class MemoryStop(BaseException):
    """Ends a cell shortly before the kernel would be killed. `except Exception` does not catch it."""


@dataclass(frozen=True, slots=True)
class Stop(Record):
    limit: Limit  # as read at the stop
    requested: int | None = None  # the size of the one allocation that was refused
    workers: int = 0  # the bytes that workers held
    ended_workers: tuple[int, ...] = ()
    growing_process: Process | None = None  # set when another process is the one growing


def margin(limit: Limit) -> int:
    """How many bytes below `limit` the guard acts. It leaves alone the limits that do not kill."""
    return min(limit.total // 10, 512 * MIB) if limit.kills else 0
