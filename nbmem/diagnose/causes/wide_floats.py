"""An array is made in float64, written or implied, where float32 would fit.

**Evidence.** The failed request is float64, it is a large share of the memory, and half of it fits in what is free,
with room for the temporaries of the same statement. Where freeing idle memory would do, that is offered first.
An array of zeros takes memory only as it is written, so it also counts when the guard stops the loop that fills it.

**Fix.** Gives the constructor or the cast `float32`, and does arithmetic that widens integers, such as `pixels / 255`,
in float32. Values keep about 7 digits instead of 16. Where the inputs are float64 already, or a library chooses the
dtype, it is advice only.
"""

import ast
from dataclasses import replace

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import blame, is_crowded_out, is_last_straw, requested_for
from nbmem.diagnose.rewrites.narrowing import asks_for_float64, narrow
from nbmem.diagnose.running.lineage import Step, assigned_name, binding, failing_steps, label, names_read
from nbmem.guard import margin
from nbmem.records import Action, Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.source.names import global_reads, last_name, reached
from nbmem.units import format_bytes, format_dimensions

_LAZY = ("zeros", "empty")


def judge(evidence: Evidence) -> Finding | None:
    size, step = evidence.failure.requested, next(failing_steps(evidence), None)
    if size is None or step is None or step.failed is None or is_last_straw(evidence, size):
        return _being_filled(evidence)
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
        if is_crowded_out(evidence) or not fix or _joins_wide_pieces(evidence, step.failed, size)
        else min(blame(evidence, size), Strength.LIKELY),
        bytes=size // 2,
    )


def _being_filled(evidence: Evidence) -> Finding | None:
    """Zeros take memory only as they are written, so the guard stops the loop that fills them."""
    if not evidence.stop or not evidence.held or (array := evidence.held[0]).dtype != "float64" or not array.shape:
        return None
    name, size = array.names[0].partition(" in ")[0], array.bytes
    made = (binding(evidence, step, name) for step in failing_steps(evidence))
    if (step := next(filter(None, made), None)) is None or last_name(step.expression) not in _LAZY:
        return None
    room = (evidence.total or 0) - margin(evidence.stop.limit) - evidence.stop.limit.used
    room += evidence.profile.host.peak - evidence.profile.host.start
    if not size // 2 < room < size * 1.1:
        return None
    fix = _made_again(evidence, step, name, size)
    return Finding(
        "wide-floats",
        f"`{label(step.expression)}` made `{name}` as {format_dimensions(array.shape)} float64 values, which come to "
        f"{format_bytes(size)} as they are filled. As float32 they take {format_bytes(size // 2)}, which fits.",
        culprits=(name, label(step.expression)),
        fixes=(fix,) if fix else (),
        advice=() if fix else (_advice([]),),
        strength=Strength.LIKELY,
        bytes=size // 2,
    )


def _made_again(evidence: Evidence, step: Step, name: str, size: int) -> Fix | None:
    """An array that an earlier statement of the cell made can be replaced only if nothing has used it since."""
    fix, site, parsed = _fix(evidence, replace(step, failed=step.expression), size), evidence.site, step.parsed
    if fix is None or site is None:
        return None
    if parsed.function_of(step.statement) or parsed.top_level(step.statement) is site.statement:
        return fix
    body = site.parsed.tree.body
    if step.statement not in body or assigned_name(step.statement) != name:
        return None
    between = body[body.index(step.statement) + 1 : body.index(site.statement)]
    if name in reached(evidence.cells, between) or any(name in global_reads(statement) for statement in between):
        return None
    [edit] = fix.edits
    code = edit.between(parsed.start(step.statement), parsed.end(step.statement))
    return replace(fix, actions=(Action("run", f"Make `{name}` again", {"code": code}),))


def _joins_wide_pieces(evidence: Evidence, node: ast.expr, size: int) -> bool:
    """In `np.stack(parts)` the trouble is that the pieces and the whole are held at once."""
    lists = [name for name in names_read(node) if (value := evidence.variables.get(name)) and value.kind == "list"]
    return sum(row.bytes for row in evidence.held if not set(lists).isdisjoint(row.roots)) >= size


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
