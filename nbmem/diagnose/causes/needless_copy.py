"""An array that exists already is copied or converted.

**Evidence.** The failed request has as many elements as an array in memory, and the failing call copies that array:
`np.array`, `torch.tensor`, `astype` to its own dtype, `copy`, `clone`, `flatten`, or a conversion inside a library. In
TensorFlow's `Session.run`, the card also says when one array is fed to two placeholders.

**Fix.** Uses the array itself: `np.asarray`, `torch.as_tensor`, `copy=False`, `ravel`. The results are the same when
the copy replaces the only reference to the original. Otherwise the two then share their memory, which changes the
meaning, and where the cell goes on to write to either of them no fix is offered. Conversions get advice only.
"""

import ast
import math
from dataclasses import dataclass

from nbmem.diagnose.arrays.feeds import Feed, failing_feed
from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import blame, is_request, requested_for
from nbmem.diagnose.rewrites.aliasing import COPIERS, alias
from nbmem.diagnose.running.lineage import Step, failing_steps, label, name_of
from nbmem.holders.passive import is_a
from nbmem.records import Advice, Finding, Fix, Strength, Value
from nbmem.source.editing import UnsafeEdit
from nbmem.source.names import last_name
from nbmem.units import format_bytes, format_shape

_JOINERS = ("array", "asarray", "stack", "vstack", "hstack", "concatenate", "cat", "concat")
_CONVERTING = ("array(", "astype(", ".copy(", "tensor(")


@dataclass(frozen=True)
class Original:
    is_writeable: bool = True
    also_fed_to: str | None = None  # another placeholder


def collect(live: Live) -> Original | None:
    evidence = live.evidence
    if feed := failing_feed(evidence):
        feeds, own = live.resolve("feed_dict", feed.frame), live.resolve("subfeed", feed.frame)
        pairs = dict.items(feeds) if type(feeds) is dict else ()
        keys = (key for key, data in pairs if id(data) == feed.data.identity and key is not own)
        return Original(also_fed_to=next((name_of(evidence, id(key)) or "another placeholder" for key in keys), None))
    if (step := next(failing_steps(evidence), None)) and (source := _source(step)):
        array = live.resolve(source, evidence.nearest)
        if is_a(array, "numpy.ndarray") and type(array).__name__ == "ndarray":
            return Original(is_writeable=array.flags.writeable)  # type: ignore[attr-defined]
    return None


def judge(evidence: Evidence) -> Finding | None:
    if (size := evidence.failure.requested) is None or (step := next(failing_steps(evidence), None)) is None:
        return None
    if feed := failing_feed(evidence):
        return _fed(evidence, feed, size)
    if source := _source(step):
        return _copied(evidence, step, source, size)
    return _in_library(evidence, step, size)


def _source(step: Step) -> ast.expr | None:
    call = step.failed
    if isinstance(call, ast.Call) and last_name(call) in (*COPIERS, *_JOINERS):
        return next(iter(step.shapes.arguments(call)), None)
    return None


def _copied(evidence: Evidence, step: Step, source: ast.expr, size: int) -> Finding | None:
    call = step.failed
    assert call is not None
    value, result = step.shapes.of(source) or _vanished(evidence, call, source), step.shapes.of(call)
    if value is None:
        return _joined(evidence, step, source, size)
    if value.place != evidence.place or not (requested_for(evidence, value.shape or ()) or _is_table(evidence, value)):
        return None
    name, dtype = label(source), evidence.failure.dtype or (result.dtype if result else value.dtype)
    if value.dtype and (dtype != value.dtype or not is_request(evidence, value.bytes or 0)):
        return _converted(evidence, label(call), name, value, dtype, Strength.POSSIBLE)
    fix = _alias(evidence, step, source, value) if value.dtype else None
    what = {"ndarray": "an array", "tensor": "a tensor"}.get(value.kind, "a table")
    return Finding(
        "needless-copy",
        f"`{name}` is already {what} of {format_bytes(value.bytes)}, and `{label(call)}` makes a second one.",
        culprits=(name,),
        fixes=(fix,) if fix else (),
        advice=() if fix else (Advice(f"Work on `{name}` itself if the original can go, or copy a part at a time."),),
        strength=blame(evidence, size) if fix and fix.effect == "same-results" else _modest(evidence, size, bool(fix)),
        bytes=size,
    )


def _vanished(evidence: Evidence, call: ast.expr, source: ast.expr) -> Value | None:
    """The array in `np.array(load())` is gone by now. It shows as a peak of the request's size, which is free again."""
    failure, host = evidence.failure, evidence.profile.host
    is_bare = isinstance(call, ast.Call) and last_name(call) == "array" and len(call.args) == 1 and not call.keywords
    if not is_bare or not isinstance(source, ast.Call) or failure.shape is None or not failure.requested:
        return None
    if evidence.shortfall or not 0.9 < (host.peak - host.end) / failure.requested < 1.1 or last_name(source) == "list":
        return None
    return Value("ndarray", "numpy.ndarray", 0, failure.shape, failure.dtype, failure.requested, "host")


def _is_table(evidence: Evidence, value: Value) -> bool:
    """pandas copies a table one block of columns at a time."""
    rows, failure = (value.shape or (0,))[0], evidence.failure
    return value.kind == "table" and rows in (failure.shape or ()) and (failure.requested or 0) <= (value.bytes or 0)


def _modest(evidence: Evidence, size: int, has_fix: bool) -> Strength:
    """A copy that the code may need is the reason only if nothing milder is."""
    strength = blame(evidence, size)
    return Strength.POSSIBLE if strength < Strength.CERTAIN else strength if has_fix else Strength.LIKELY


def _alias(evidence: Evidence, step: Step, source: ast.expr, value: Value) -> Fix | None:
    original, size = evidence.fact(Original) or Original(), value.bytes
    try:
        title, edit, is_sole = alias(evidence, step, source, value)
    except UnsafeEdit:
        return None
    if not original.is_writeable:
        return None
    if is_sole:
        return Fix(title, "same-results", note="Nothing else holds the original.", frees=size, edits=(edit,))
    note = f"The result shares its memory with `{label(source)}`, so writing to one changes the other."
    return Fix(title, "changes-meaning", note=note, frees=size, edits=(edit,))


def _joined(evidence: Evidence, step: Step, source: ast.expr, size: int) -> Finding | None:
    """`np.stack(parts)` needs the parts and the whole at once."""
    name = ast.unparse(source)
    held = sum(holder.bytes for holder in evidence.held if name in (root.partition(" ")[0] for root in holder.roots))
    if step.failed is None or last_name(step.failed) not in _JOINERS or not size <= held <= 1.1 * size:
        return None
    return Finding(
        "needless-copy",
        f"`{name}` holds {format_bytes(held)} in pieces, and `{label(step.failed)}` needs as much again to join them.",
        culprits=(name,),
        advice=(Advice("Allocate the whole array first, and write each piece into it as it is made."),),
        strength=_modest(evidence, size, has_fix=False),
        bytes=size,
    )


def _converted(
    evidence: Evidence, maker: str, name: str, value: Value, dtype: str | None, strength: Strength
) -> Finding:
    size, changes = evidence.failure.requested, dtype not in (None, value.dtype)
    verb = f"converts it to {dtype}" if changes else "copies it"
    advice = (
        f"Make `{name}` {dtype} where it is created, so that no second array is needed, or pass a part at a time."
        if changes
        else f"Pass `{name}` a part at a time, or look for an option such as `copy=False`."
    )
    return Finding(
        "needless-copy",
        f"`{name}` is {format_bytes(value.bytes)} of {value.dtype}, and `{maker}` {verb}: {format_bytes(size)} more.",
        culprits=(name,),
        advice=(Advice(advice),),
        strength=strength,
        bytes=size,
    )


def _in_library(evidence: Evidence, step: Step, size: int) -> Finding | None:
    innermost = evidence.frames[-1]
    if innermost.is_users or step.failed is None or not any(word in innermost.text for word in _CONVERTING):
        return None
    given = (node for node in ast.walk(step.failed) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript))
    for node in given:
        value = step.shapes.of(node)
        if value and value.dtype and value.place == evidence.place and requested_for(evidence, value.shape or ()):
            strength = _modest(evidence, size, has_fix=False)
            return _converted(evidence, label(step.failed), label(node), value, evidence.failure.dtype, strength)
    return None


def _fed(evidence: Evidence, feed: Feed, size: int) -> Finding | None:
    data, dtype, original = feed.data, evidence.failure.dtype, evidence.fact(Original) or Original()
    if data.shape is None or not requested_for(evidence, data.shape):
        return None
    twice = original.also_fed_to
    dtype = dtype or f"{size // math.prod(data.shape)}-byte elements"
    converts = f"converts all {format_shape(data.shape)} of it from {data.dtype} to {dtype}: {format_bytes(size)}."
    if twice:
        summary = f"`{feed.name}` is fed to `{feed.placeholder}` as well as to `{twice}`, so TensorFlow {converts}"
        advice = f"Check that `{feed.placeholder}` is meant to get `{feed.name}`, and not another array."
    else:
        summary = f"`{feed.name}` has another dtype than `{feed.placeholder}`, so TensorFlow {converts}"
        advice = f"Give `{feed.placeholder}` the dtype {data.dtype} and cast in the graph, or feed a batch at a time."
    return Finding(
        "needless-copy",
        summary,
        culprits=(feed.placeholder, feed.name),
        advice=(Advice(advice),),
        strength=blame(evidence, size),
        bytes=size,
        explains_size=twice is not None,
    )
