"""Sequences of which a few are far longer than the rest, and set the length to which all are padded."""

import math
import time
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nbmem.diagnose.facts.arrays.sequences import as_sequence, has_plain_length, named_items
from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.catalog import describe
from nbmem.source.shapes import Shape

_FEWEST_ITEMS, _MOST_ITEMS, _MOST_TENSORS = 8, 2_000_000, 200_000
_SECONDS = 0.1
_OUTLIER = 5  # times the length that nine items in ten keep within
_SHORTEST_OUTLIER = 256
_POINTER = 8


class Padded(NamedTuple):
    shape: Shape
    bytes: int
    is_the_request: bool  # otherwise the request came further on, in a step on the padded batch


class Ragged(NamedTuple):
    name: str
    items: int
    longest: int
    position: int
    median: int
    cutoff: int  # the length of the longest item that is no outlier
    outliers: int
    padded: Padded


def measure_ragged(scene: Scene) -> Ragged | None:
    if (scene.failure.dtype or "").startswith(("<U", ">U", "|S")):
        return None
    deadline, seen = time.thread_time() + _SECONDS, {}
    for name, obj in _candidates(scene):
        if time.thread_time() > deadline:
            break
        if id(obj) not in seen and (items := as_sequence(obj)) is not None:
            seen[id(obj)] = obj  # held so that its id stays its own
            if ragged := _measure(scene, name, items):
                return ragged._replace(name=scene.name_of(id(obj)) or name)
    return None


def _candidates(scene: Scene) -> Iterator[tuple[str, object]]:
    for frame in reversed(scene.user_frames):
        yield from named_items(frame, frame.statement)
    for frame in reversed(scene.own_frames):
        yield from frame.locals.items() if frame.is_users or "pad" in frame.function else ()
    yield from ((name, scene.namespace.get(name)) for name in reversed(list(scene.variables)))


def _measure(scene: Scene, name: str, items: Sequence[Any]) -> Ragged | None:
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
    padded = _padded(scene, (len(items), longest, *(first.shape or ())[1:]))
    return padded and Ragged(
        name, len(items), longest, lengths.index(longest), _quantile(tally, 0.5), cutoff, outliers, padded
    )


def _quantile(tally: Counter[int], share: float) -> int:
    wanted, seen = int(share * tally.total()), 0
    return next(length for length in sorted(tally) if (seen := seen + tally[length]) >= wanted)


def _padded(scene: Scene, whole: Shape) -> Padded | None:
    stated, longest = scene.failure.shape, whole[1]
    if stated and scene.requested and {*whole[:2]} <= set(stated):
        return Padded(stated, scene.requested, True)
    if size := scene.requested_for(whole):
        return Padded(whole, size, True)
    values = [value for frame in scene.user_frames for value in frame.values.values()]
    as_lists = math.prod(whole) * _POINTER
    if any(value.literal == longest for value in values) and as_lists > scene.room:
        return Padded(whole, as_lists, True) if scene.requested <= longest * 2 * _POINTER else None
    batches = [value.shape for value in values if value.shape and len(value.shape) > 1 and value.shape[0] > 1]
    batch = next((shape for shape in batches if longest in shape[:2]), None)
    return Padded(batch, scene.requested, False) if batch and scene.requested else None
