"""The expression that failed, and the assignments that made what it reads."""

import ast
from collections import ChainMap, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from nbmem.diagnose.arrays.shapes import Shapes
from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.source.names import bound_names, last_binding, local_names, walk_scope
from nbmem.source.parsing import ParsedCell, Span

_MOST_STEPS = 12
_MOST_FRAMES = 6
_LARGEST_EXPRESSION = 300  # nodes
_LONGEST_LABEL = 48

Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign


@dataclass(frozen=True)
class Step:
    """An expression in the notebook, with the values that its names had at the failure."""

    parsed: ParsedCell
    expression: ast.expr
    shapes: Shapes
    failed: ast.expr | None = None  # the part of it that was being evaluated; None if it ran earlier

    @property
    def statement(self) -> ast.stmt:
        statement = self.parsed.enclosing(self.expression, ast.stmt)
        assert statement is not None
        return statement


def failing_steps(evidence: Evidence) -> Iterator[Step]:
    """What each of the notebook's frames was evaluating, the innermost first."""
    for frame in islice((one for one in reversed(evidence.frames) if one.cell), _MOST_FRAMES):
        if step := _failing_step(evidence, frame):
            yield step


def lineage(evidence: Evidence, start: Step) -> Iterator[Step]:
    """The step itself, then the assignments that it depends on, the nearest first."""
    pending, seen = deque([start]), {start.expression}
    while pending:
        yield (step := pending.popleft())
        for name in names_read(step.expression):
            if len(seen) < _MOST_STEPS and (found := binding(evidence, step, name)) and found.expression not in seen:
                seen.add(found.expression)
                pending.append(found)


def binding(evidence: Evidence, step: Step, name: str) -> Step | None:
    """The assignment that last gave a name its value before a step; None if something else did."""
    value = step.shapes.values.get(name)
    if value and value.kind in ("module", "function", "class"):
        return None
    parsed, shapes, function = step.parsed, step.shapes, step.parsed.function_of(step.expression)
    if function and name not in local_names(function):
        found, shapes = None, Shapes(evidence.variables)
    else:
        found = _last_binder(name, function.body if function else parsed.tree.body, step.statement)
        if found is None and function:
            return None
    if found is None:
        cells = evidence.cells
        earlier = cells[: cells.index(parsed.cell)] if not function and parsed.cell in cells else cells
        if (site := last_binding(earlier, name, evidence.site)) is None:
            return None
        parsed, found = site.parsed, _last_binder(name, [site.statement], None)
    if not isinstance(found, Assignment) or found.value is None or not _is_small(found.value):
        return None
    return Step(parsed, found.value, shapes)


def names_read(node: ast.AST) -> list[str]:
    names = (found.id for found in walk_scope(node) if isinstance(found, ast.Name) and isinstance(found.ctx, ast.Load))
    return list(dict.fromkeys(names))


def in_evaluation_order(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        yield from in_evaluation_order(child)
    if isinstance(node, ast.expr):
        yield node


def assigned_name(statement: ast.stmt) -> str | None:
    """`x` for `x = …` or `x: T = …`."""
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return None


def label(node: ast.expr) -> str:
    """An expression, short enough for a sentence."""
    text = ast.unparse(node)
    if len(text) > _LONGEST_LABEL and isinstance(node, ast.Call):
        text = f"{ast.unparse(node.func)}(…)"
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def name_of(evidence: Evidence, identity: int) -> str | None:
    """What the user calls an object that turned up in a library's frame."""
    for values in (*(frame.values for frame in evidence.user_frames), evidence.variables):
        if name := next((name for name, value in values.items() if value.identity == identity), None):
            return name
    return None


def _failing_step(evidence: Evidence, frame: Frame) -> Step | None:
    parsed, node = frame.parsed, frame.node
    failed = node if isinstance(node, ast.expr) else getattr(node, "value", None)
    if parsed is None or failed is None:
        return None
    whole = [found for found in (failed, *parsed.ancestors(failed)) if isinstance(found, ast.expr)][-1]
    if not _is_small(whole):
        return None
    in_function = parsed.function_of(failed) is not None
    values = frame.values if in_function else ChainMap(dict(frame.values), dict(evidence.variables))
    return Step(parsed, whole, Shapes(values), failed)


def _last_binder(name: str, body: list[ast.stmt], before: ast.stmt | None) -> ast.stmt | None:
    """The innermost of the last statements to bind a name."""
    statements = [node for top in body for node in walk_scope(top) if isinstance(node, ast.stmt)]
    for statement in reversed(statements):
        if before is None or Span.of(statement)[:2] < Span.of(before)[:2]:
            header = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
            if name in bound_names(*header):
                return statement
    return None


def _is_small(expression: ast.expr) -> bool:
    return next(islice(ast.walk(expression), _LARGEST_EXPRESSION, None), None) is None
