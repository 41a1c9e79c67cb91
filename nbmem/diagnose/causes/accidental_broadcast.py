"""A column of shape `(N, 1)` met a vector of shape `(N,)`, and they broadcast to N × N.

**Evidence.** The operands of an operator or a loss function differ only by an axis of length 1, and the shape that they
broadcast to is the size of the failed request. The operation may be a few assignments before the one that failed. An
operand with no name, such as `model(x)`, has its shape deduced from the request. An axis added on the spot, as in
`a[:, None] - b`, is taken as meant, except inside a loss function.

**Fix.** Squeezes the column, or turns the vector into a column where the code that follows needs one, wherever the two
meet. The result changes, since the broadcast one was wrong. A smaller batch would only hide the mistake.
"""

from nbmem.diagnose.arrays.broadcasts import Broadcast, find_broadcast
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import is_last_straw
from nbmem.diagnose.rewrites.alignment import align
from nbmem.diagnose.running.lineage import label
from nbmem.records import Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.units import format_bytes, format_dimensions, format_shape


def judge(evidence: Evidence) -> Finding | None:
    found = find_broadcast(evidence)
    if found is None or found.meant:
        return None
    first, second = found.operands
    fix = _fix(evidence, found)
    flat = min(first.shape, second.shape, key=len)
    return Finding(
        "accidental-broadcast",
        f"`{label(first.node)}` is {format_shape(first.shape)} and `{label(second.node)}` is "
        f"{format_shape(second.shape)}, so they broadcast to {format_dimensions(found.shape)}: "
        f"{format_bytes(found.bytes)}. Each row meets every other row, so the result would be wrong even if it fitted.",
        culprits=(label(first.node), label(second.node)),
        fixes=(fix,) if fix else (),
        advice=() if fix else (Advice(f"Make both {format_shape(flat)} where they meet, and run from there again."),),
        strength=Strength.LIKELY if is_last_straw(evidence, found.bytes) else Strength.CERTAIN,
        bytes=found.bytes,
        explains_size=not is_last_straw(evidence, found.bytes),
    )


def _fix(evidence: Evidence, found: Broadcast) -> Fix | None:
    try:
        change, edits, actions = align(evidence, found)
    except UnsafeEdit:
        return None
    return Fix(
        f"Make `{label(change.moved.node)}` {format_shape(change.to.shape)}, like `{label(change.to.node)}`",
        "changes-meaning",
        note="Each row is then paired only with its own.",
        frees=found.bytes,
        edits=edits,
        actions=actions,
    )
