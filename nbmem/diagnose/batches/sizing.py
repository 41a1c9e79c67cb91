"""What a batch needs, what room it has, and how many rows fit."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from nbmem.diagnose.batches.probing import Cost
from nbmem.diagnose.batches.survey import Survey
from nbmem.diagnose.evidence import Evidence
from nbmem.probes.heap import RESERVE
from nbmem.units import MIB

# A line through small batches overshoots by up to 6% on a GPU, and no allocator packs perfectly.
_FILL, _FILL_WITH_HOLES = 0.87, 0.97
# The step failed, so it needs more than the room whatever the probe says.
_BEYOND_ROOM = 1.15
# Without a probe: a whole step, as a multiple of what it had reached when it failed.
_UNSEEN_TRAINING, _UNSEEN_INFERENCE = 3.0, 2.0
# glibc serves smaller arrays from its heap, where a freed one leaves a hole that the next is just too large for.
_LARGEST_ON_HEAP, _HOLES = 32 * MIB, 2


@dataclass(frozen=True)
class Budget:
    cost: Cost
    room: int  # for the step, once gradients and optimizer state have theirs
    predicted: int  # for the failed batch, before the failure itself was taken into account
    measured: bool
    block: float = 0  # bytes a row in the array that was refused, where arrays come from the C library's allocator

    def rows(self, below: int) -> int:
        """The most rows that fit, fewer than `below`; 0 if not even one does."""
        sizes, most = range(1, below), self.room * _FILL
        # A last, short batch may leave holes even when the others leave none.
        holes = min(_HOLES * _LARGEST_ON_HEAP, self.room // 5) if self.block else 0
        fit = bisect_right(sizes, min(most, self.room * _FILL_WITH_HOLES - holes), key=self.cost.at)
        if fit * self.block < _LARGEST_ON_HEAP:
            fit = bisect_right(sizes, most, key=lambda rows: self.cost.at(rows) + _HOLES * self.block * rows)
        return fit or int(below > 1 and self.cost.at(1) <= self.room)

    def changed(self, *, room: int = 0, per_row: float = 0) -> "Budget":
        return replace(self, room=self.room + room, cost=self.cost._replace(per_row=self.cost.per_row + per_row))


def budget(evidence: Evidence, survey: Survey) -> Budget | None:
    if evidence.room is None:
        return None
    in_frames = sum(holder.bytes for holder in evidence.held if holder.origins == ("frame",))
    room = evidence.room - in_frames + survey.held_by_step - survey.coming
    if evidence.place == "host" and room > 16 * RESERVE:
        room -= RESERVE  # nbmem sets it aside again, once there is that much room
    reached = survey.held_by_step + (evidence.failure.requested or evidence.room - in_frames)
    known = survey.measurement.cost if survey.measurement else survey.framework and survey.framework.cost
    if survey.measurement and survey.training:
        room -= survey.measurement.missing_gradients + survey.measurement.largest_weight
    cost = known or Cost(reached * (_UNSEEN_TRAINING if survey.training else _UNSEEN_INFERENCE) / survey.rows)
    predicted = cost.at(survey.rows)
    if predicted <= 0:
        return None
    scale = max(predicted, reached, _BEYOND_ROOM * room) / predicted
    block = (evidence.failure.requested or 0) / survey.rows if evidence.place == "host" else 0
    return Budget(Cost(*(term * scale for term in cost)), room, predicted, bool(known), block)


def tidy(rows: int, totals: tuple[int, ...] = ()) -> int:
    """A rounder number, little smaller, that leaves no piece of a single row in any of the `totals`."""
    unit = 1 << max(0, rows.bit_length() - 5)
    choices = range(rows - rows % unit, 1, -unit)
    return next((size for size in choices if all(total % size != 1 for total in totals)), rows)


def divisor(total: int, most: int) -> int:
    """The largest piece, of at most `most` rows, that goes evenly into `total`."""
    return next(size for size in range(max(1, most), 0, -1) if total % size == 0)
