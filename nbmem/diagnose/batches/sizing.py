"""What a batch needs, what room it has, and how many rows fit."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from nbmem.diagnose.batches.probing import Cost
from nbmem.diagnose.batches.survey import Survey
from nbmem.diagnose.evidence import Evidence
from nbmem.probes.heap import LARGEST_ON_HEAP, RESERVE

# A line through small batches overshoots by up to 6% on a GPU, and no allocator packs perfectly.
_FILL, _FILL_WITH_HOLES = 0.87, 0.97
# The step failed, so it needs more than the room whatever the probe says.
_BEYOND_ROOM = 1.15
# Without a probe: a whole step, as a multiple of what it had reached when it failed.
_UNSEEN_TRAINING, _UNSEEN_INFERENCE = 3.0, 2.0
# On glibc's heap, a freed array leaves a hole that the next of its size is just too large for. After some steps, the
# holes of an MLP, a CNN and a residual stack came to this multiple of their arrays, and this many of the largest.
_HOLES, _LARGEST_HOLES = 1.2, 11
_MOST_CHOICES = 4


@dataclass(frozen=True)
class Budget:
    cost: Cost
    room: int  # for the step, once gradients and optimizer state have theirs
    predicted: int  # for the failed batch, before the failure itself was taken into account
    measured: bool
    arrays: tuple[float, ...] = ()  # bytes a row in each of the step's arrays, where glibc allocates them

    def rows(self, below: int, totals: tuple[int, ...] = ()) -> int:
        """The most rows that fit, fewer than `below`, when each of the `totals` is cut up; 0 if not even one does."""
        most = bisect_right(range(1, below), self.room * _FILL, key=self.cost.at)
        fitting = (size for size in _round_sizes(most) if self.fits(size, [total % size for total in totals]))
        sizes = list(islice(fitting, _MOST_CHOICES)) or [int(below > 1 and self.cost.at(1) <= self.room)]
        # BatchNorm refuses a piece of a single row, and `squeeze` takes away its dimension.
        return next((size for size in sizes if size and all(total % size != 1 for total in totals)), sizes[0])

    def fits(self, size: int, tails: Iterable[int] = ()) -> bool:
        return self.cost.at(size) + self.holes(size, tails) <= self.room * _FILL_WITH_HOLES

    def holes(self, size: int, tails: Iterable[int] = ()) -> float:
        """What the heap wastes. A short piece leaves its part behind, even when the full ones use none of it."""
        on_heap, largest = self._on_heap(size)
        left = ((1 + _HOLES) * (self._on_heap(tail)[0] - on_heap) for tail in tails)
        return max([_HOLES * on_heap + _LARGEST_HOLES * largest, *left])

    def _on_heap(self, rows: int) -> tuple[float, float]:
        """The part of the step's peak that is there, and the largest array of it."""
        small = [array * rows for array in self.arrays if 0 < array * rows < LARGEST_ON_HEAP]
        return (self.cost.per_row * sum(small) / sum(self.arrays), max(small)) if small else (0, 0)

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
    refused = (evidence.failure.requested or 0) / survey.rows
    arrays = survey.measurement.arrays if survey.measurement else (refused,)
    cost = Cost(*(term * scale for term in cost))
    return Budget(
        cost, room, predicted, bool(known), arrays if evidence.place == "host" and sys.platform == "linux" else ()
    )


def _round_sizes(most: int) -> Iterator[int]:
    """Downwards to 2, in steps of a few percent."""
    while most > 1:
        most -= most % (1 << max(0, most.bit_length() - 5))
        yield most
        most -= 1


def divisor(total: int, most: int, budget: Budget) -> int:
    """The largest piece, of at most `most` rows, that fits and goes evenly into `total`."""
    return next((size for size in range(most, 1, -1) if total % size == 0 and budget.fits(size)), 1)
