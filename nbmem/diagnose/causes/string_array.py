"""Text went into a numpy array, where every element takes the width of the longest.

**Evidence.** The failed array has a dtype such as `<U5000`, and either one long text sets that width, or the texts are
digits that were never parsed. Nested lists of digits count too when TensorFlow's `Session.run` fails to convert them.

**Fix.** For text, `dtype=object`, which stores references to the strings that exist already. For digits, advice only:
convert them to numbers where they are read.
"""

import ast
import math
import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

from nbmem.diagnose.arrays.feeds import failing_feed
from nbmem.diagnose.arrays.sequences import as_sequence, items_behind
from nbmem.diagnose.capture import Live
from nbmem.diagnose.errors.parse import itemsize
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import blame, is_last_straw, is_request, is_unstated
from nbmem.diagnose.running.lineage import Step, failing_steps, label
from nbmem.holders.passive import is_a
from nbmem.records import Advice, Finding, Fix, Strength
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import last_name
from nbmem.units import format_bytes, format_dimensions

_CONVERTERS = ("array", "asarray", "asanyarray", "astype", "to_numpy")
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_SAMPLES = 400
_DEEPEST = 8
_MOST_SEARCHED = 1_000_000
_POINTER = 8
_CHARACTER = 4


@dataclass(frozen=True)
class Texts:
    name: str
    shape: tuple[int, ...]
    median: int  # characters
    longest: int
    position: int | None  # of the longest, where every item was looked at
    example: str
    are_digits: bool
    with_numbers: bool


def collect(live: Live) -> Texts | None:
    evidence = live.evidence
    if feed := failing_feed(evidence):
        texts = _survey(feed.name, live.resolve("subfeed_val", feed.frame))
        is_large = not is_last_straw(evidence, evidence.failure.requested or 0)
        return texts if texts and texts.are_digits and is_large else None
    if not _is_text(evidence.failure.dtype) and not (evidence.stop and evidence.failure.dtype is None):
        return None
    return next(filter(None, (_survey(name, obj) for name, obj in _sources(live))), None)


def judge(evidence: Evidence) -> Finding | None:
    failure, texts = evidence.failure, evidence.fact(Texts)
    if texts is None:
        return None
    count = math.prod(failure.shape or texts.shape)
    if failure.requested is None:  # numpy asks for zeros, so the guard stops it only as it fills them
        size = count * texts.longest * _CHARACTER
        return _too_wide(evidence, texts, count, size) if _converts(evidence) and is_unstated(evidence, size) else None
    each = failure.requested // count
    if texts.are_digits and (failing_feed(evidence) or _is_text(failure.dtype) or each >= 4 * texts.longest + 16):
        return _unparsed(evidence, texts, count, failure.requested)
    fits_longest = _is_text(failure.dtype) or is_request(evidence, count * texts.longest * _CHARACTER)
    return _too_wide(evidence, texts, count, failure.requested) if fits_longest and each > 2 * _POINTER else None


def _unparsed(evidence: Evidence, texts: Texts, count: int, size: int) -> Finding:
    shape, feed = format_dimensions(evidence.failure.shape or texts.shape), failing_feed(evidence)
    start = f"`{texts.name}` holds digits that were never parsed, such as `{texts.example!r}`"
    numbers = f"As float32 they take {format_bytes(4 * count)}."
    advice = [Advice("Convert the digits where they are read, with `int(…)` or `float(…)`, or give a numeric dtype.")]
    if feed:
        summary = (
            f"{start}, in nested lists. `Session.run` converts all {shape} of them at once "
            f"for `{feed.placeholder}`: {format_bytes(size)}."
        )
        advice.append(Advice("Keep them in an array of a small dtype, and feed one batch of it at a time."))
    else:
        mixed = ", mixed with numbers" if texts.with_numbers else ""
        summary = (
            f"{start}{mixed}, so numpy stores {shape} strings of {size // count} bytes each: "
            f"{format_bytes(size)}. {numbers}"
        )
        convert, dtype = (evidence.spell(f"numpy.{name}")[0] for name in ("asarray", "float32"))
        advice[0] = Advice(advice[0].text, f"{convert}({texts.name}, dtype={dtype})")
    is_wider = size > 4 * count
    return Finding(
        "string-array",
        summary,
        culprits=(texts.name,),
        advice=tuple(advice),
        strength=Strength.CERTAIN if feed else blame(evidence, size) if is_wider else Strength.POSSIBLE,
        bytes=size + count * _POINTER,  # the lists of digits are part of the cost
        explains_size=is_wider and feed is None,
    )


def _too_wide(evidence: Evidence, texts: Texts, count: int, size: int) -> Finding:
    dtype = evidence.failure.dtype or f"<U{texts.longest}"
    width = int(dtype[2:])
    which = f"item {texts.position:,}" if texts.position is not None and texts.longest == width else "the widest"
    fix = _as_objects(evidence, texts, size - count * _POINTER)
    return Finding(
        "string-array",
        f"numpy gives each of the {count:,} texts in `{texts.name}` the width of {which}, {width:,} characters, "
        f"while their median is about {texts.median:,}. As `{dtype}` that is {format_bytes(size)}.",
        culprits=(texts.name,),
        fixes=(fix,) if fix else (),
        advice=() if fix else (Advice("Keep the texts in a list, or in an array with `dtype=object`."),),
        strength=blame(evidence, size),
        bytes=size,
        explains_size=width >= 4 * texts.median,
    )


def _converts(evidence: Evidence) -> tuple[Step, ast.Call] | None:
    step = next(failing_steps(evidence), None)
    if step is None or not isinstance(call := step.failed, ast.Call) or last_name(call) not in _CONVERTERS:
        return None
    return step, call


def _as_objects(evidence: Evidence, texts: Texts, frees: int) -> Fix | None:
    if (conversion := _converts(evidence)) is None:
        return None
    step, call = conversion
    scope = step.parsed.function_of(call) or step.parsed.tree
    if any(isinstance(node, ast.Attribute) and node.attr in ("char", "strings", "save") for node in ast.walk(scope)):
        return None  # these need a string dtype, or would pickle
    positional, editor = step.shapes.arguments(call)[1:2], Editor(step.parsed)
    converts = bool(positional or keyword(call, "dtype"))
    if converts and texts.with_numbers:
        return None  # the call is also there to turn missing values and numbers into text
    try:
        edit = (
            editor.replace(positional[0], "object") if positional else editor.set_keyword(call, "dtype", "object")
        ).edit()
    except UnsafeEdit:
        return None
    return Fix(
        f"Store `{texts.name}` with `dtype=object`",
        "changes-meaning" if texts.with_numbers or texts.position is None else "same-results",
        note="The array holds the items as they are. `np.char` functions need a string dtype.",
        frees=frees,
        edits=(edit,),
    )


def _is_text(dtype: str | None) -> bool:
    return bool(dtype and dtype[1:2] in "US" and itemsize(dtype) and not dtype[0].isalpha())


def _sources(live: Live) -> Iterator[tuple[str, object]]:
    for frame in reversed(live.evidence.user_frames):
        nodes = list(ast.walk(frame.node)) if frame.node else []
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and node not in called:
                yield label(node), items_behind(live, frame, node)


def _survey(name: str, obj: object) -> Texts | None:
    """What a sample of the leaves of nested lists shows; None if none of them is text."""
    if (items := as_sequence(obj)) is None or len(items) == 0:
        return None
    chance = random.Random(0)
    leaves = [_random_leaf(items, chance) for _ in range(_SAMPLES)]
    texts = [str(leaf) for leaf, _ in leaves if type(leaf) is str or is_a(leaf, "numpy.str_")]
    if not texts:
        return None
    shape, longest, position = leaves[0][1], max(map(len, texts)), None
    with_numbers = len(texts) < len(leaves)
    if len(shape) == 1 and len(items) <= _MOST_SEARCHED:
        lengths = [len(item) if type(item) is str else -1 for item in items]
        longest, with_numbers = max(longest, max(lengths)), with_numbers or -1 in lengths
        position = lengths.index(longest) if longest in lengths else None
    are_digits = all(map(_NUMBER.fullmatch, texts)) and longest <= 32
    return Texts(name, shape, median_low(map(len, texts)), longest, position, texts[0][:20], are_digits, with_numbers)


def _random_leaf(items: Sequence[Any], chance: random.Random) -> tuple[object, tuple[int, ...]]:
    """A leaf, and the lengths of the lists on the way to it."""
    leaf: object = None
    inner: Sequence[Any] | None = items
    lengths: list[int] = []
    while inner is not None and len(inner) and len(lengths) < _DEEPEST:
        lengths.append(len(inner))
        inner = as_sequence(leaf := inner[chance.randrange(len(inner))])
    return leaf, tuple(lengths)
