"""What a batch needs, what room it has, and how many rows fit."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from nbmem.diagnose.batches.probing import Cost
from nbmem.diagnose.batches.survey import Survey
from nbmem.diagnose.evidence import Evidence

# A line through small batches overshoots by up to 6% on a GPU, and no allocator packs perfectly.
_FILL = 0.87
# The step failed, so it needs more than the room whatever the probe says.
_BEYOND_ROOM = 1.15
# Without a probe: a whole step, as a multiple of what it had reached when it failed.
_UNSEEN_TRAINING, _UNSEEN_INFERENCE = 3.0, 2.0


@dataclass(frozen=True)
class Budget:
    cost: Cost
    room: int  # for the step, once gradients and optimizer state have theirs
    predicted: int  # for the failed batch, before the failure itself was taken into account
    measured: bool

    def rows(self, below: int) -> int:
        """The most rows that fit, fewer than `below`; 0 if not even one does."""
        fit = bisect_right(range(1, below), self.room * _FILL, key=self.cost.at)
        return fit or int(below > 1 and self.cost.at(1) <= self.room)

    def changed(self, *, room: int = 0, per_row: float = 0) -> "Budget":
        return replace(self, room=self.room + room, cost=self.cost._replace(per_row=self.cost.per_row + per_row))


def budget(evidence: Evidence, survey: Survey) -> Budget | None:
    if evidence.room is None:
        return None
    in_frames = sum(holder.bytes for holder in evidence.held if holder.origins == ("frame",))
    room = evidence.room - in_frames + survey.held_by_step - survey.coming
    reached = survey.held_by_step + (evidence.failure.requested or evidence.room - in_frames)
    known = survey.measurement.cost if survey.measurement else survey.framework and survey.framework.cost
    if survey.measurement and survey.training:
        room -= survey.measurement.missing_gradients + survey.measurement.largest_weight
    cost = known or Cost(reached * (_UNSEEN_TRAINING if survey.training else _UNSEEN_INFERENCE) / survey.rows)
    predicted = cost.at(survey.rows)
    if predicted <= 0:
        return None
    scale = max(1, reached / predicted, _BEYOND_ROOM * room / predicted if predicted < room * _BEYOND_ROOM else 1)
    return Budget(Cost(*(term * scale for term in cost)), room, predicted, measured=bool(known))


def tidy(rows: int, totals: tuple[int, ...] = ()) -> int:
    """A rounder number, little smaller, that leaves no piece of a single row in any of the `totals`."""
    unit = 1 << max(0, rows.bit_length() - 5)
    choices = range(rows - rows % unit, 1, -unit)
    return next((size for size in choices if all(total % size != 1 for total in totals)), rows)


def divisor(total: int, most: int) -> int:
    """The largest piece, of at most `most` rows, that goes evenly into `total`."""
    return next(size for size in range(max(1, most), 0, -1) if total % size == 0)
