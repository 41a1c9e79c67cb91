"""Aligns the shapes that broadcast by accident, on the side that keeps the code after them right."""

import ast
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nbmem.diagnose.facts.arrays.broadcasts import Broadcast, Operand, adds_axis, extra_axis, find_broadcast
from nbmem.diagnose.facts.expressions import label
from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Action, Edit, Fix, Value
from nbmem.repair.actions.variables import Run
from nbmem.source.changes import only_sets_modes
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import assigned_name, bound_names, calls, in_evaluation_order, last_name, names_read, walk_scope
from nbmem.source.parsing import ParsedCell, Span, parse
from nbmem.source.shapes import Shape, Shapes
from nbmem.units import format_shape

_UNKNOWN = Value("other", "")
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
_MOST_STATEMENTS = 80


class Line(NamedTuple):
    parsed: ParsedCell
    statement: ast.stmt


class Change(NamedTuple):
    line: Line
    moved: Operand
    to: Operand  # whose shape it takes


class _Trial(Shapes):
    """Follows the code from the accident on, with one side moved wherever the same two shapes meet."""

    def __init__(self, found: Broadcast, lines: Sequence[Line], *, squeeze: bool) -> None:
        self._new = {ast.unparse(operand.node): operand.value for operand in found.operands}
        super().__init__(ChainMap(self._new, dict(found.step.shapes.values)))
        self._found, self._squeeze, self._line = found, squeeze, lines[0]
        self.changes: dict[ast.expr, Change] = {}
        self.conflicts: set[ast.AST] = set()
        self.affected: list[Line] = []
        self._changed_names: set[str] = set()
        for line in lines:
            self._follow(line)

    def _follow(self, line: Line) -> None:
        self._line, statement, before = line, line.statement, len(self.changes)
        nodes = [node for node in in_evaluation_order(statement) if self.operands(node) or self.factors(node)]
        for node in nodes:
            self.of(node)
        if len(self.changes) == before and self._changed_names.isdisjoint(names_read(statement)):
            return
        self.affected.append(line)
        value = self.of(expression) if (expression := getattr(statement, "value", None)) else None
        if isinstance(statement, ast.AugAssign):
            target = self.of(statement.target)
            if target and value and _crosswise(target.shape or (), value.shape or ()):
                self.conflicts.add(statement)
        elif name := assigned_name(statement):
            self._new[name] = value or _UNKNOWN
            self._changed_names.add(name)

    def combined(self, node: ast.expr, operands: Sequence[ast.expr]) -> Value | None:
        values = {operand: self.of(operand) for operand in operands}
        known = [Operand(operand, value) for operand, value in values.items() if value]
        for column in known:
            for flat in (other for other in known if extra_axis(column.shape, other.shape) is not None):
                if {column.shape, flat.shape} != {operand.shape for operand in self._found.operands}:
                    self.conflicts.add(node)
                elif self.is_loss(node) or not adds_axis(column.node, self):
                    moved, to = (column, flat) if self._squeeze else (flat, column)
                    self.changes.setdefault(moved.node, Change(self._line, moved, to))
                    values[moved.node] = replace(moved.value, shape=to.shape)
        return self.result(node, list(values.values()))

    def product(self, node: ast.expr, left: ast.expr, right: ast.expr) -> Value | None:
        """A gradient such as `x.T @ error` must come out in the shape of the weights."""
        value = super().product(node, left, right)
        others = {one.shape for one in self._found.step.shapes.values.values() if one.shape}
        if value and value.shape and value.shape not in others and any(_crosswise(value.shape, one) for one in others):
            self.conflicts.add(node)
        return value


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix]:
    if (found := find_broadcast(scene)) is None:
        return
    lines = list(_lines_from(scene, found))[:_MOST_STATEMENTS]
    if not lines or lines[0].statement is not found.step.statement:
        raise UnsafeEdit("the broadcast is in the head of a block")
    trial = min((_Trial(found, lines, squeeze=side) for side in (True, False)), key=lambda one: len(one.conflicts))
    if not trial.changes:
        raise UnsafeEdit("the shapes cannot be followed")
    editors: dict[ParsedCell, Editor] = {}
    for change in trial.changes.values():
        parsed = change.line.parsed
        editors.setdefault(parsed, Editor(parsed)).append_to(change.moved.node, _suffix(change, found.step.shapes))
    edits = {parsed: editor.edit() for parsed, editor in editors.items()}
    _, moved, to = next(iter(trial.changes.values()))
    yield Fix(
        f"Make `{label(moved.node)}` {format_shape(to.shape)}, like `{label(to.node)}`",
        "changes-meaning",
        note="Each row is then paired only with its own.",
        frees=found.bytes,
        edits=tuple(edits.values()),
        actions=tuple(_recompute(scene, lines, trial.affected, edits)),
    )


def _crosswise(first: Shape, second: Shape) -> bool:
    return extra_axis(first, second) is not None or extra_axis(second, first) is not None


def _suffix(change: Change, shapes: Shapes) -> str:
    moved, to = change.moved, change.to
    to_numpy = ".to_numpy()" if moved.value.kind in ("column", "table") else ""
    if change.line.parsed.function_of(change.line.statement):
        # Other callers may pass shapes that agree already, and must go on working.
        for name in names_read(to.node):
            if name in shapes.values and shapes.values[name].shape == to.shape:
                return f"{to_numpy}.reshape({name}.shape)"
    if (axis := extra_axis(moved.shape, to.shape)) is not None:
        return f".squeeze({axis})"
    if moved.value.kind == "tensor":
        return f".unsqueeze({extra_axis(to.shape, moved.shape)})"
    return f"{to_numpy}.reshape({', '.join(map(str, (-1, *to.shape[1:])))})"


def _lines_from(scene: Scene, found: Broadcast) -> Iterator[Line]:
    """The simple statements from the accident to the end of its function, or else of the failed cell."""
    parsed, start = found.step.parsed, found.step.statement
    function = parsed.function_of(start)
    for top in function.body if function else parsed.tree.body:
        later = (node for node in walk_scope(top) if isinstance(node, _SIMPLE) and Span.of(node) >= Span.of(start))
        yield from (Line(parsed, node) for node in later)
    if function is None and parsed.cell != scene.cell and parsed.cell in scene.cells:
        for cell in scene.cells[scene.cells.index(parsed.cell) + 1 :]:
            if other := parse(cell):
                yield from (Line(other, node) for node in walk_scope(other.tree) if isinstance(node, _SIMPLE))


def _recompute(
    scene: Scene, lines: Sequence[Line], affected: Sequence[Line], edits: dict[ParsedCell, Edit]
) -> Iterator[Action]:
    """Assign again the variables that got the wrong shape before the place of resuming."""
    done = [line for line in lines if _has_run(scene, line)]
    fresh: set[str] = set()
    for line in (line for line in affected if line in done):
        parsed, statement = line
        if isinstance(statement, ast.Expr) and not {"append", "backward"} & set(map(last_name, calls(statement))):
            continue
        blocks = [block for block in parsed.ancestors(statement) if isinstance(block, ast.stmt)]
        rebound = bound_names(*(later.statement for later in done[done.index(line) :]))
        name = assigned_name(statement)
        if name is None or not all(map(only_sets_modes, blocks)) or rebound & set(names_read(statement)) - fresh:
            raise UnsafeEdit("what the broadcast went into cannot be computed again")
        fresh.add(name)
        code = _edited_text(line, edits.get(parsed, Edit(parsed.cell, ())))
        if modes := [ast.unparse(item) for block in blocks[::-1] for item in getattr(block, "items", ())]:
            code = f"with {', '.join(modes)}: {code}"
        yield Run(f"Compute `{name}` again", code, binds=(name,))


def _has_run(scene: Scene, line: Line) -> bool:
    parsed, statement = line
    if parsed.function_of(statement) or parsed.cell.path:
        return False
    frame = next((one for one in scene.frames if one.cell == parsed.cell and one.function == "<module>"), None)
    if frame is None or frame.statement is None:
        return True
    shared = set(parsed.ancestors(statement)) & set(parsed.ancestors(frame.statement))
    runs_again = any(isinstance(block, ast.stmt) and not only_sets_modes(block) for block in shared)
    return not runs_again and Span.of(statement) < Span.of(frame.statement)


def _edited_text(line: Line, edit: Edit) -> str:
    start, end = line.parsed.start(line.statement), line.parsed.end(line.statement)
    return edit.source[edit.moved(start) : edit.moved(end + 1) - 1]
