"""The expression that failed, and the assignments that made what it reads."""

import ast
from collections import ChainMap, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.source.names import bound_names, last_binding, local_names, names_read, walk_scope
from nbmem.source.parsing import ParsedCell, Span
from nbmem.source.shapes import Shapes

_MOST_FRAMES = 6
_LARGEST_EXPRESSION = 300  # nodes
_LONGEST_LABEL, _LONGEST_QUOTE = 48, 110

Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign


@dataclass(frozen=True)
class Evaluation:
    """An expression of the user's, with the values that its names had at the failure."""

    parsed: ParsedCell
    expression: ast.expr
    shapes: Shapes
    failed: ast.expr | None = None  # the part of it that was being evaluated; None if it ran earlier

    @property
    def statement(self) -> ast.stmt:
        statement = self.parsed.enclosing(self.expression, ast.stmt)
        assert statement is not None
        return statement


@once
def evaluations(scene: Scene) -> list[Evaluation]:
    """What each of the user's frames was evaluating, the innermost first."""
    frames = islice((one for one in reversed(scene.frames) if one.cell), _MOST_FRAMES)
    return [step for frame in frames if (step := _failing_step(scene, frame))]


def failing(scene: Scene) -> tuple[Evaluation, ast.expr] | None:
    """The innermost of those, with the part of it that failed."""
    return next(((step, step.failed) for step in evaluations(scene) if step.failed), None)


def lineage(scene: Scene, start: Evaluation, most: int = 12) -> Iterator[Evaluation]:
    """The step itself, then the assignments that it depends on, the nearest first."""
    pending, seen = deque([start]), {start.expression}
    while pending:
        yield (step := pending.popleft())
        for name in names_read(step.expression):
            if len(seen) < most and (found := binding(scene, step, name)) and found.expression not in seen:
                seen.add(found.expression)
                pending.append(found)


def binding(scene: Scene, step: Evaluation, name: str) -> Evaluation | None:
    """The assignment that last gave a name its value before a step; None if something else did."""
    value = step.shapes.values.get(name)
    if value and value.kind in ("module", "function", "class"):
        return None
    parsed, shapes, function = step.parsed, step.shapes, step.parsed.function_of(step.expression)
    if function and name not in local_names(function):
        found, shapes = None, shapes if parsed.cell.path else Shapes(scene.variables)
    else:
        found = _last_binder(name, function.body if function else parsed.tree.body, step.statement)
        if found is None and function:
            return None
    if found is None:
        cells = (parsed.cell,) if parsed.cell.path else scene.cells
        earlier = cells[: cells.index(parsed.cell)] if not function and parsed.cell in cells else cells
        if (site := last_binding(earlier, name, scene.site)) is None:
            return None
        parsed, found = site.parsed, _last_binder(name, [site.statement], None)
    if not isinstance(found, Assignment) or found.value is None or not _is_small(found.value):
        return None
    return Evaluation(parsed, found.value, shapes)


def label(node: ast.expr) -> str:
    """An expression, short enough for a sentence."""
    text = ast.unparse(node)
    if len(text) > _LONGEST_LABEL and isinstance(node, ast.Call):
        text = f"{ast.unparse(node.func)}(…)"
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def quote(code: str) -> str:
    """Code on one line, cut short if it would fill a card."""
    text = " ".join(code.split())
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"


def _failing_step(scene: Scene, frame: Frame) -> Evaluation | None:
    parsed, node = frame.parsed, frame.node
    failed = node if isinstance(node, ast.expr) else getattr(node, "value", None)
    if parsed is None or failed is None:
        return None
    whole = [found for found in (failed, *parsed.ancestors(failed)) if isinstance(found, ast.expr)][-1]
    if not _is_small(whole):
        return None
    in_function = parsed.function_of(failed) is not None
    values = frame.values if in_function else ChainMap(dict(frame.values), dict(scene.variables))
    return Evaluation(parsed, whole, Shapes(values), failed)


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
