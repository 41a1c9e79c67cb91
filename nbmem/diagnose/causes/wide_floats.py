"""An array is made in float64, written or implied, where float32 would fit.

**Evidence.** The failed request is float64, it is a large share of the memory, and half of it fits in what is free,
with room for the temporaries of the same statement. Where freeing idle memory would do, that is offered first.

**Fix.** Gives the constructor or the cast `float32`, and does arithmetic that widens integers, such as `pixels / 255`,
in float32. Values keep about 7 digits instead of 16. Where the inputs are float64 already, or a library chooses the
dtype, it is advice only.
"""

import ast

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.lineage import Step, assigned_name, failing_steps, label, names_read
from nbmem.diagnose.request import blame, is_crowded_out, is_last_straw, requested_for
from nbmem.diagnose.rewrites.narrowing import asks_for_float64, narrow
from nbmem.records import Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.units import format_bytes, format_dimensions


def judge(evidence: Evidence) -> Finding | None:
    size, step = evidence.failure.requested, next(failing_steps(evidence), None)
    if size is None or step is None or step.failed is None or is_last_straw(evidence, size):
        return None
    if not _is_float64(evidence, step, step.failed) or size // 2 * _at_once(step, step.failed) > (evidence.free or 0):
        return None
    name = assigned_name(step.statement) if step.failed is step.expression else None
    maker, fix = label(step.failed), _fix(evidence, step, size)
    shape = evidence.failure.shape or step.shapes.shape(step.failed) or (size // 8,)
    wide = [one for one in names_read(step.failed) if _is_wide_input(step, one, size)]
    return Finding(
        "wide-floats",
        f"`{maker}` makes {f'`{name}` as ' if name else ''}{format_dimensions(shape)} float64 values: "
        f"{format_bytes(size)}. As float32 they take {format_bytes(size // 2)}, which fits.",
        culprits=(*([name] if name else []), *wide, maker),
        fixes=(fix,) if fix else (),
        advice=() if fix else (_advice(wide),),
        strength=Strength.POSSIBLE
        if is_crowded_out(evidence) or not fix
        else min(blame(evidence, size), Strength.LIKELY),
        bytes=size // 2,
    )


def _is_float64(evidence: Evidence, step: Step, node: ast.expr) -> bool:
    if evidence.failure.dtype is not None:
        return evidence.failure.dtype == "float64"
    if value := step.shapes.of(node):
        return value.dtype == "float64" and requested_for(evidence, value.shape or ()) == value.bytes
    return asks_for_float64(node, step.shapes)


def _at_once(step: Step, node: ast.expr) -> int:
    """A temporary that goes into further arithmetic, or came out of some, needs room beside its successor."""
    feeds_another = bool(step.shapes.operands(step.parsed.parent(node) or node)) and node is not step.expression
    from_another = any(step.shapes.operands(one) and step.shapes.shape(one) != () for one in step.shapes.operands(node))
    return 2 if feeds_another or from_another else 1


def _is_wide_input(step: Step, name: str, size: int) -> bool:
    value = step.shapes.values.get(name)
    return value is not None and value.dtype == "float64" and (value.bytes or 0) >= size // 4


def _fix(evidence: Evidence, step: Step, size: int) -> Fix | None:
    try:
        edit, draws = narrow(evidence, step)
    except UnsafeEdit:
        return None
    note = "Values keep about 7 digits instead of 16." + (" The generator draws other numbers." if draws else "")
    return Fix("Use float32", "changes-numerics", note=note, frees=size // 2, edits=(edit,))


def _advice(wide: list[str]) -> Advice:
    if wide:
        return Advice(f"`{wide[0]}` is float64 itself. Make it float32 where it is created, and what follows is too.")
    return Advice("Ask for float32 where the values are made; converting them afterwards needs room for both.")
