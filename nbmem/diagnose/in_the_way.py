"""Whether memory that the failed cell has no use for is the reason that it failed."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nbmem.diagnose.evidence import Evidence
from nbmem.records import Strength
from nbmem.units import MIB, format_bytes

T = TypeVar("T")

_WORTH_SAYING = 16 * MIB
_DOMINANT = 0.75  # of all that the cell took and asked for


def weigh(evidence: Evidence, size: int, made_now: int = 0) -> Strength | None:
    """How far `size` needless bytes explain the failure. `made_now` of them were made by the failed cell itself.

    Covering the shortfall is not enough: a cell that was still growing would soon fail again.
    """
    failure, shortfall = evidence.failure, evidence.shortfall
    hopeless = failure.form == "absurd" or (failure.requested or 0) > (evidence.total or 2**63)
    if size < _WORTH_SAYING or hopeless or failure.resource == "shared-memory" or failure.in_worker:
        return None
    built = _built(evidence, made_now)
    if shortfall is None or failure.requested is None:
        return Strength.LIKELY if size >= built else Strength.POSSIBLE if 4 * size >= built else None
    if size < shortfall:
        return Strength.POSSIBLE if 2 * size >= shortfall else None
    if size >= _DOMINANT * (built + failure.requested):
        return Strength.CERTAIN
    return Strength.LIKELY if size - shortfall >= built else Strength.POSSIBLE if 4 * size >= built else None


def fewest(evidence: Evidence, items: Sequence[T], size: Callable[[T], int], made_now: int = 0) -> list[T]:
    """The few items that cover the shortfall, and leave the cell room to go on."""
    wanted = (evidence.shortfall or 0) + _built(evidence, made_now) + (evidence.failure.requested or 0) // 2
    largest_first = sorted(items, key=size, reverse=True)
    if evidence.shortfall is not None and (enough := [item for item in largest_first if size(item) >= wanted]):
        return enough[-1:]
    chosen: list[T] = []
    for item in largest_first:
        freed = sum(map(size, chosen))
        if evidence.shortfall is not None and freed >= wanted:
            break
        if freed < (evidence.shortfall or 0) or 10 * size(item) >= freed:
            chosen.append(item)
    return chosen


def gap(evidence: Evidence) -> str:
    """The end of a sentence that compares with the shortfall, where that is known."""
    return f", and the request was {format_bytes(evidence.shortfall)} short" if evidence.shortfall else ""


def _built(evidence: Evidence, made_now: int) -> int:
    """What the cell had taken for its own work when it failed."""
    profile = evidence.profile
    growth = {"host": profile.host.end - profile.host.start}
    growth |= {device.name: device.end - device.start for device in profile.devices}
    return max(evidence.held.in_frames(), growth.get(evidence.place, 0) - made_now)
