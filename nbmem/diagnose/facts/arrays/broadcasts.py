"""The broadcast that made the failed request, and whether it was meant."""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from nbmem.diagnose.facts.expressions import Evaluation, binding, evaluations, label, lineage
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.records import Value
from nbmem.source.names import assigned_name, calls, in_evaluation_order, last_name, names_read
from nbmem.source.parsing import Span
from nbmem.source.shapes import REDUCTIONS, Shape, Shapes, broadcast, is_new_axis, keeps_shape, squeezed

_GROWTH = 4  # how many times larger than either operand the result must be
_WIDEST_REAL = 8  # bytes; a guess that needs complex numbers to fit the request is a coincidence
_SEARCHES = ("argmin", "argmax", "argsort", "argpartition", "topk", "triu", "tril", "fill_diagonal", "fill_diagonal_")


class Operand(NamedTuple):
    node: ast.expr
    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape or ()


@dataclass(frozen=True)
class Broadcast:
    step: Evaluation
    node: ast.expr
    operands: tuple[Operand, Operand]  # as written
    shape: Shape
    bytes: int
    meant: bool = False


class Mismatch(NamedTuple):
    """A broadcast that was not meant."""

    names: tuple[str, ...]
    shapes: tuple[Shape, ...]
    shape: Shape
    bytes: int


def measure_mismatch(scene: Scene) -> Mismatch | None:
    if (found := find_broadcast(scene)) is None or found.meant:
        return None
    names, shapes = zip(*((label(one.node), one.shape) for one in found.operands), strict=True)
    return Mismatch(names, shapes, found.shape, found.bytes)


@once
def find_broadcast(scene: Scene) -> Broadcast | None:
    """The nearest operation whose operands multiply out to the size of the request."""
    for start in evaluations(scene):
        for step in lineage(scene, start):
            if found := list(_broadcasts(scene, step)):
                judged = [replace(one, meant=_is_meant(scene, one)) for one in found]
                return next((one for one in judged if one.meant), judged[0])
    return None


def extra_axis(column: Shape, flat: Shape) -> int | None:
    """The axis of length 1 that is all the difference between two shapes, where it sets them crosswise."""
    axes = [axis for axis in range(1, len(column)) if column[axis] == 1 and column[:axis] + column[axis + 1 :] == flat]
    return axes[-1] if axes and math.prod(broadcast(column, flat) or ()) > math.prod(flat) else None


def adds_axis(node: ast.expr, shapes: Shapes) -> bool:
    """Whether the expression itself turns its array: `x[:, None]`, `x.unsqueeze(1)`, `x.reshape(-1, 1)`, `x.T`."""
    match node:
        case ast.Subscript(owner, index):
            return any(map(is_new_axis, index.elts if isinstance(index, ast.Tuple) else [index])) or adds_axis(
                owner, shapes
            )
        case ast.Attribute(_, "T") | ast.Call(ast.Attribute(_, "unsqueeze" | "expand_dims" | "t" | "atleast_2d")):
            return True
        case ast.Call(ast.Attribute(_, "reshape" | "view")):
            return "1" in (text.strip("() []") for given in node.args for text in ast.unparse(given).split(","))
        case ast.Call() if keeps_shape(node):
            return any(adds_axis(given, shapes) for given in shapes.arguments(node)[:1])
        case ast.UnaryOp(_, operand):
            return adds_axis(operand, shapes)
    return any(adds_axis(operand, shapes) for operand in shapes.operands(node))


def _broadcasts(scene: Scene, step: Evaluation) -> Iterator[Broadcast]:
    for node in in_evaluation_order(step.expression):
        for left, right in combinations(step.shapes.operands(node), 2):
            if (operands := _operands(scene, step, node, left, right)) is None:
                continue
            shape = broadcast(operands[0].shape, operands[1].shape)
            if shape is None or any(math.prod(shape) < _GROWTH * math.prod(one.shape) for one in operands):
                continue
            if size := scene.blamed_size(shape, "bool" if isinstance(node, ast.Compare) else operands[0].value.dtype):
                yield Broadcast(step, node, operands, shape, size)


def _operands(
    scene: Scene, step: Evaluation, node: ast.expr, left: ast.expr, right: ast.expr
) -> tuple[Operand, Operand] | None:
    """An operand such as `model(x)` is gone by now, but only one shape of it accounts for the request."""
    first, second = step.shapes.of(left), step.shapes.of(right)
    if first and second:
        return Operand(left, first), Operand(right, second)
    known = first or second
    if ast.unparse(right if first else left) in step.shapes.values:
        return None  # it is still there, and has no shape
    if known is None or not known.shape or not _is_unseen_operand_small(scene, step, node, right if first else left):
        return None
    flat = squeezed(known.shape)
    other = flat if flat != known.shape else (flat[0], 1, *flat[1:])
    shape = broadcast(known.shape, other) or ()
    size = scene.requested_for(shape)
    if not size or size > math.prod(shape) * _WIDEST_REAL or (other != flat and _flattens(right if first else left)):
        return None
    deduced = Value("tensor" if known.kind == "tensor" else "ndarray", "", shape=other, dtype=known.dtype)
    return Operand(left, first or deduced), Operand(right, second or deduced)


def _flattens(node: ast.expr) -> bool:
    """Whether the expression ends by dropping an axis, as in `out[:, 0]` or `out.squeeze()`, and so is no column."""
    match node:
        case ast.Subscript(_, ast.Tuple([*_, ast.Constant(int()) | ast.UnaryOp()])):
            return True
        case ast.Call(ast.Attribute(_, "view" | "reshape"), [ast.UnaryOp()]):
            return True
    return isinstance(node, ast.Call) and last_name(node) in ("squeeze", "flatten", "ravel")


def _is_unseen_operand_small(scene: Scene, step: Evaluation, node: ast.expr, unseen: ast.expr) -> bool:
    """It might be a square matrix already. Then it would hold the failure, or have had room to exist."""
    if step.failed is None or scene.failure.requested is None:
        return scene.failure.requested is not None and not _mentions_request(scene, step, unseen)
    if step.failed in ast.walk(unseen) or Span.of(step.failed)[2:] < Span.of(node)[:2]:
        return False
    at_this_node = step.failed is node and not step.shapes.is_loss(node)
    return not _mentions_request(scene, step, unseen) and not (at_this_node and scene.requested <= (scene.free or 0))


def _mentions_request(scene: Scene, step: Evaluation, node: ast.expr) -> bool:
    shapes = map(step.shapes.shape, in_evaluation_order(node))
    return any(shape and scene.requested_for(shape) for shape in shapes)


def _is_meant(scene: Scene, found: Broadcast) -> bool:
    step, (first, second) = found.step, found.operands
    if extra_axis(first.shape, second.shape) is None and extra_axis(second.shape, first.shape) is None:
        return True
    if step.shapes.is_loss(found.node):
        return False
    if any(adds_axis(operand.node, step.shapes) for operand in found.operands):
        return True
    later = list(_uses(found))
    if any(last_name(call) in _SEARCHES for call in later) or _meets_a_matrix(found):
        return True
    column, flat = sorted(found.operands, key=lambda operand: -len(operand.shape))
    made = binding(scene, step, column.node.id) if isinstance(column.node, ast.Name) else None
    if made is None or not adds_axis(made.expression, made.shapes):
        return False
    # `y = y.reshape(-1, 1)` prepares data, while `rows = x[:, None]` prepares a table of pairs.
    sources = names_read(made.expression)
    if ast.unparse(flat.node) in sources or any(_is_along_an_axis(call, step.shapes) for call in later):
        return True
    renamed = ast.unparse(column.node) not in sources
    return renamed and made.parsed.cell == step.parsed.cell and not any(map(_is_total, later))


def _uses(found: Broadcast) -> Iterator[ast.Call]:
    """The calls that the result goes through, in its own statement and in those that follow."""
    parsed, statement = found.step.parsed, found.step.statement
    yield from (call for call in calls(statement) if found.node in ast.walk(call))
    names = {assigned_name(statement)}
    scope = parsed.function_of(statement) or parsed.tree
    for later in ast.walk(scope):
        if isinstance(later, ast.Assign | ast.Return | ast.Expr) and later.lineno > statement.lineno:
            yield from (call for call in calls(later) if names.intersection(names_read(call)))


def _is_along_an_axis(call: ast.Call, shapes: Shapes) -> bool:
    named = any(given.arg in ("axis", "dim") for given in call.keywords)
    return named or (last_name(call) in REDUCTIONS and len(shapes.arguments(call)) > 1)


def _is_total(call: ast.Call) -> bool:
    return last_name(call) in ("mean", "sum")


def _meets_a_matrix(found: Broadcast) -> bool:
    """As in `a2 + b2 - 2 * a @ b.T`, where another term has the full shape in its own right."""
    shapes = found.step.shapes
    terms = in_evaluation_order(found.step.expression)
    return any(shapes.factors(node) and shapes.shape(node) == found.shape for node in terms)
