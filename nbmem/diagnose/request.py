"""Whether some array is the request that failed, and how much of the blame that request deserves."""

import math
from collections.abc import Sequence

from nbmem.diagnose.errors.parse import itemsize
from nbmem.diagnose.evidence import Evidence
from nbmem.records import Holder, Strength
from nbmem.units import GIB, MIB

_ITEMSIZES = (4, 8, 2, 1, 16)
_HOST_SLACK = 4096  # an allocator's header and alignment
_GPU_BLOCK = 2 * MIB
_GPU_LAST_DIGIT = GIB // 200  # the errors give GiB to two decimals
_SMALLEST_BLAMED = 8 * MIB
_BLAMED_SHARE = 10  # a request for less than one part in this many is only the last straw


def is_request(evidence: Evidence, size: int) -> bool:
    """Whether the failed request was for this many bytes, as exactly as its error can tell."""
    if (requested := evidence.failure.requested) is None or size < _SMALLEST_BLAMED:
        return False
    if evidence.failure.resource != "gpu":
        return abs(requested - size) <= _HOST_SLACK
    return abs(requested - size) <= _GPU_BLOCK + (_GPU_LAST_DIGIT if requested >= GIB else 0)


def requested_for(evidence: Evidence, shape: Sequence[int]) -> int | None:
    """The bytes of an array of this shape, if the failed request was for one, in whatever dtype."""
    count, stated = math.prod(shape), evidence.failure.shape
    if stated is not None and math.prod(stated) != count:
        return None
    return next((count * size for size in _ITEMSIZES if is_request(evidence, count * size)), None)


def is_unstated(evidence: Evidence, size: int) -> bool:
    """Whether an array of this size explains a failure that states no request: it takes most of the room."""
    return evidence.failure.requested is None and size >= max(_SMALLEST_BLAMED, (evidence.room or 0) // 2)


def blamed_size(evidence: Evidence, shape: Sequence[int], dtype: str | None) -> int | None:
    """As `requested_for`. Where the failure states no request, an array that takes most of the room counts."""
    if evidence.failure.requested is not None:
        return requested_for(evidence, shape)
    size = math.prod(shape) * (itemsize(dtype) or 4)
    return size if is_unstated(evidence, size) else None


def is_last_straw(evidence: Evidence, size: int) -> bool:
    """Whether the request is small beside what had filled the memory before it."""
    return size < _SMALLEST_BLAMED or size * _BLAMED_SHARE < (evidence.free or 0) + evidence.held.total()


def is_crowded_out(evidence: Evidence) -> bool:
    """Whether the request would have fitted but for memory that the cell has no use for."""
    spare = sum(_spare(holder, evidence) for holder in evidence.held)
    return evidence.shortfall is not None and spare >= max(evidence.shortfall, _SMALLEST_BLAMED)


def blame(evidence: Evidence, size: int) -> Strength:
    """The strength of a finding that accounts for a request of this size."""
    if is_last_straw(evidence, size):
        return Strength.POSSIBLE
    return Strength.LIKELY if evidence.failure.requested is None or is_crowded_out(evidence) else Strength.CERTAIN


def _spare(holder: Holder, evidence: Evidence) -> int:
    in_use = "frame" in holder.origins or not evidence.uses.isdisjoint(holder.roots)
    return holder.part("activations") if in_use else holder.bytes
