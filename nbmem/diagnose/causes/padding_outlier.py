"""One very long item sets the length to which all the others are padded.

**Evidence.** A list or column holds sequences, a few of which are many times longer than the rest, and the failed
request is the number of items times the longest length. A batch that has this length, and fails further on in a model,
counts too.

**Fix.** Advice only: the card names the item, and a length that keeps nearly all the others whole. Truncate to that,
drop the item, or pad batches of similar length.
"""

import ast
import math
import time
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nbmem.diagnose.arrays.sequences import as_sequence, has_plain_length, items_behind
from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import is_last_straw, requested_for
from nbmem.diagnose.running.lineage import label, name_of
from nbmem.holders.catalog import describe
from nbmem.records import Advice, Finding, Strength
from nbmem.units import format_bytes, format_dimensions, plural

_FEWEST_ITEMS, _MOST_ITEMS, _MOST_TENSORS = 8, 2_000_000, 200_000
_SECONDS = 0.1
_OUTLIER = 5  # times the length that nine items in ten keep within
_SHORTEST_OUTLIER = 256
_POINTER = 8


@dataclass(frozen=True)
class Ragged:
    name: str
    count: int
    longest: int
    position: int
    median: int
    cutoff: int  # the length of the longest item that is no outlier
    outliers: int
    item_shape: tuple[int, ...]  # of one step of a sequence


def collect(live: Live) -> Ragged | None:
    if (live.evidence.failure.dtype or "").startswith(("<U", ">U", "|S")):
        return None
    deadline, seen = time.thread_time() + _SECONDS, {}
    for name, obj in _candidates(live):
        if time.thread_time() > deadline:
            break
        if id(obj) not in seen and (items := as_sequence(obj)) is not None:
            seen[id(obj)] = obj  # held so that its id stays its own
            if (ragged := _measure(name_of(live.evidence, id(obj)) or name, items)) and _padded(live.evidence, ragged):
                return ragged
    return None


def judge(evidence: Evidence) -> Finding | None:
    if (ragged := evidence.fact(Ragged)) is None or (padded := _padded(evidence, ragged)) is None:
        return None
    shape, size, is_the_request = padded
    name, cutoff = ragged.name, ragged.cutoff
    outcome = "Padding them all to that makes" if is_the_request else "A batch padded to that is"
    cost = ":" if is_the_request else ", and the step on it asked for"
    return Finding(
        "padding-outlier",
        f"Item {ragged.position:,} of `{name}` is {ragged.longest:,} long, while the median of its {ragged.count:,} "
        f"items is {ragged.median:,}. {outcome} {format_dimensions(shape)}{cost} {format_bytes(size)}.",
        culprits=(name,),
        advice=(
            Advice(
                f"Truncate to {cutoff:,} before padding, which cuts {plural(ragged.outliers, 'item')} and needs about "
                f"{format_bytes(size * cutoff // ragged.longest)}.",
                f"[item[:{cutoff}] for item in {name}]",
            ),
            Advice("Or sort by length and pad each batch by itself, so that a long item costs only its own batch."),
        ),
        strength=Strength.POSSIBLE if is_last_straw(evidence, size) else Strength.CERTAIN,
        bytes=size,
        explains_size=is_the_request,
    )


def _candidates(live: Live) -> Iterator[tuple[str, object]]:
    evidence = live.evidence
    for frame in reversed(evidence.user_frames):
        mentioned = ast.walk(frame.statement) if frame.statement else ()
        for node in (node for node in mentioned if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)):
            yield label(node), items_behind(live, frame, node)
    for frame, _ in reversed(live.frames):
        for name, value in frame.values.items() if frame.is_users or "pad" in frame.function else ():
            if value.kind in ("list", "tuple", "column"):
                yield name, live.resolve(name, frame)
    for name, value in reversed(list(evidence.variables.items())):
        if value.kind in ("list", "tuple", "column", "ndarray"):
            yield name, live.namespace.get(name)


def _measure(name: str, items: Sequence[Any]) -> Ragged | None:
    if not _FEWEST_ITEMS <= len(items) <= _MOST_ITEMS or not has_plain_length(type(items[0])):
        return None
    first = describe(items[0])
    if (first.kind == "tensor" and len(items) > _MOST_TENSORS) or not all(map(has_plain_length, set(map(type, items)))):
        return None
    try:
        lengths = array("q", map(len, items))
    except TypeError:  # an array of no dimensions
        return None
    tally = Counter(lengths)
    longest, usual = max(tally), max(1, _quantile(tally, 0.9))
    if longest < max(_SHORTEST_OUTLIER, _OUTLIER * usual):
        return None
    cutoff = max(length for length in tally if length < _OUTLIER * usual)
    outliers = sum(count for length, count in tally.items() if length > cutoff)
    item_shape = (first.shape or ())[1:]
    return Ragged(
        name, len(items), longest, lengths.index(longest), _quantile(tally, 0.5), cutoff, outliers, item_shape
    )


def _quantile(tally: Counter[int], share: float) -> int:
    wanted, seen = int(share * tally.total()), 0
    return next(length for length in sorted(tally) if (seen := seen + tally[length]) >= wanted)


def _padded(evidence: Evidence, ragged: Ragged) -> tuple[tuple[int, ...], int, bool] | None:
    """The padded shape, the bytes asked for, and whether they were for the padded array itself."""
    failure, whole = evidence.failure, (ragged.count, ragged.longest, *ragged.item_shape)
    if failure.shape and failure.requested and {ragged.count, ragged.longest} <= set(failure.shape):
        return failure.shape, failure.requested, True
    if size := requested_for(evidence, whole):
        return whole, size, True
    values = [value for frame in evidence.user_frames for value in frame.values.values()]
    as_lists = math.prod(whole) * _POINTER
    if any(value.literal == ragged.longest for value in values) and as_lists > (evidence.room or as_lists):
        return (whole, as_lists, True) if (failure.requested or 0) <= ragged.longest * 2 * _POINTER else None
    batches = [value.shape for value in values if value.shape and len(value.shape) > 1 and value.shape[0] > 1]
    batch = next((shape for shape in batches if ragged.longest in shape[:2]), None)
    return (batch, failure.requested, False) if batch and failure.requested else None
