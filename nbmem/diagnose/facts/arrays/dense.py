"""A table that the failed request was for, and of which nearly all cells would be empty."""

import ast
import math
from typing import Literal, NamedTuple

from nbmem.diagnose.facts.expressions import Evaluation, failing, label
from nbmem.diagnose.facts.known_calls import known_calls
from nbmem.diagnose.facts.scene import Scene
from nbmem.libraries.rows import Dense, Densifier
from nbmem.source.names import assigned_name, last_name, names_read
from nbmem.source.shapes import Shape

BYTES_PER_ENTRY = 12  # a value and its index

_DENSIFIERS = ("toarray", "todense", "to_dense")
_ENCODERS = ("one_hot", "to_categorical")
_SPARSER = 4  # how many times smaller the sparse form must be
_FEWEST_CATEGORIES = 32
_PIVOT_CELL = 8


class Densified(NamedTuple):
    how: Literal["dummies", "pivot", "matrix", "matrix-in-library", "one-hot", "identity"]
    maker: str
    name: str
    shape: Shape  # of the table or, for one-hot, of the labels
    bytes: int
    sparse: int = 0  # the bytes of the sparse form


def measure_densified(scene: Scene) -> Densified | None:
    if (found := failing(scene)) is None:
        return None
    step, node = found
    for call in known_calls(scene, Densifier):
        if dense := call.row.measure(call.frame.locals):
            return (_dummies if call.row.kind == "dummies" else _pivot)(scene, step, node, dense)
    return _matrix(scene, step, node) or _one_hot(scene, step, node)


def _dummies(scene: Scene, step: Evaluation, node: ast.expr, dense: Dense) -> Densified | None:
    if dense.shape[1] < _FEWEST_CATEGORIES or (size := scene.blamed_size(dense.shape, dense.dtype)) is None:
        return None
    name = dense.column or label(next(iter(getattr(node, "args", ())), node))
    return Densified("dummies", label(node), name, dense.shape, size, dense.entries * BYTES_PER_ENTRY)


def _pivot(scene: Scene, step: Evaluation, node: ast.expr, dense: Dense) -> Densified | None:
    """pandas first makes a mask of the cells, and then their values, so the request may be for either."""
    size, sparse = max(math.prod(dense.shape) * _PIVOT_CELL, scene.requested), dense.entries * BYTES_PER_ENTRY
    if sparse * _SPARSER > size or scene.is_last_straw(size):
        return None
    values = step.shapes.values
    tables = (name for name in names_read(node) if name in values and values[name].kind in ("table", "column"))
    return Densified("pivot", label(node), next(tables, label(node)), dense.shape, size, sparse)


def _matrix(scene: Scene, step: Evaluation, node: ast.expr) -> Densified | None:
    frame = next((frame for frame in scene.frames if frame.function in _DENSIFIERS), None)
    is_written = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and last_name(node) in _DENSIFIERS
    owner = step.shapes.arguments(node)[0] if isinstance(node, ast.Call) and is_written else None
    matrix = frame.values.get("self") if frame else step.shapes.of(owner) if owner else None
    if matrix is not None and matrix.shape:
        shape, sparse = matrix.shape, matrix.bytes or 0
    elif owner and (other := step.shapes.values.get(ast.unparse(owner))) and scene.failure.shape:
        shape, sparse = scene.failure.shape, scene.held.reached_from(other.identity).total()  # an unknown sparse type
    else:
        return None
    if (
        size := scene.blamed_size(shape, matrix.dtype if matrix else None)
    ) is None or not 0 < sparse * _SPARSER <= size:
        return None
    return Densified(
        "matrix" if owner else "matrix-in-library", last_name(node), label(owner or node), shape, size, sparse
    )


def _one_hot(scene: Scene, step: Evaluation, node: ast.expr) -> Densified | None:
    match node:
        case ast.Call(_, [labels, *_]) if last_name(node) in _ENCODERS:
            pass
        case ast.Subscript(ast.Call() as identity, labels) if last_name(identity) in ("eye", "identity"):
            pass
        case ast.Call() if last_name(node) in ("eye", "identity"):
            return _identity_for_one_hot(scene, step, node)
        case ast.Call() if last_name(node) == "zeros" and (indices := _set_to_one(step)):
            labels = indices
        case _:
            return None
    if not (shape := step.shapes.shape(labels)) or scene.requested < math.prod(shape) * _FEWEST_CATEGORIES * 8:
        return None
    return Densified("one-hot", label(node), label(labels), shape, scene.requested)


def _identity_for_one_hot(scene: Scene, step: Evaluation, node: ast.Call) -> Densified | None:
    """With many classes, `np.eye(k)[labels]` fails before it has picked any rows."""
    picking, sides = step.parsed.parent(node), step.shapes.sizes(node.args[:1])
    if not isinstance(picking, ast.Subscript) or picking.value is not node or not step.shapes.shape(picking.slice):
        return None
    if not sides or scene.requested < sides[0] ** 2:
        return None
    return Densified("identity", label(node), label(picking.slice), sides * 2, scene.requested)


def _set_to_one(step: Evaluation) -> ast.expr | None:
    """`labels`, where the next statement is `hot[np.arange(n), labels] = 1`."""
    block = step.parsed.block_of(step.statement)
    match block[block.index(step.statement) + 1 :]:
        case [ast.Assign([ast.Subscript(ast.Name(name), ast.Tuple([*_, labels]))], ast.Constant(1)), *_]:
            return labels if name == assigned_name(step.statement) else None
    return None
