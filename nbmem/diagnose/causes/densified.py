"""Sparse or categorical data is made dense, and nearly all of the result is zeros.

**Evidence.** The failed request is the dense form of a sparse matrix (`toarray`, `todense`, `to_dense`, scikit-learn's
`OneHotEncoder`), one column for each distinct value (`get_dummies`, `one_hot`, `to_categorical`,
`np.eye(k)[labels]`), or a pivot table that is mostly empty (`pivot`, `pivot_table`, `unstack`, `crosstab`).

**Fix.** Keeps the data sparse: `sparse=True`, `sparse_output=True`, or no `toarray`. It is offered only when all that
the rest of the cell does with the result is known to work on sparse data. Later cells get sparse data too.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.diagnose.request import blame, blamed_size, is_last_straw
from nbmem.diagnose.rewrites import sparsity
from nbmem.diagnose.running.lineage import Step, assigned_name, failing_steps, label, names_read
from nbmem.diagnose.running.scopes import block_of
from nbmem.holders.passive import attribute, is_a
from nbmem.records import Advice, Effect, Finding, Fix
from nbmem.source.editing import UnsafeEdit
from nbmem.source.names import last_name
from nbmem.units import format_bytes, format_dimensions

_DENSIFIERS = ("toarray", "todense", "to_dense")
_ENCODERS = ("one_hot", "to_categorical")
_UNSTACKER = "pandas.core.reshape.reshape._Unstacker"
_SPARSER = 4  # how many times smaller the sparse form must be
_FEWEST_CATEGORIES = 32
_PIVOT_CELL = 8
_BYTES_PER_ENTRY = 12  # a value and its index
_KEEP_LABELS = Advice(
    "Keep the integer labels: `cross_entropy`, `sparse_categorical_crossentropy` and embeddings take them as they "
    "are. Or encode one batch at a time."
)

Rewrite = Callable[[Evidence, Step], sparsity.StaysSparse]


@dataclass(frozen=True)
class Dummies:
    column: str | None
    rows: int
    categories: int
    dtype: str


@dataclass(frozen=True)
class Pivot:
    shape: tuple[int, ...]
    filled: int


def collect(live: Live) -> Dummies | Pivot | None:
    return _encoding(live) or _pivoting(live)


def _pivoting(live: Live) -> Pivot | None:
    for frame, _ in live.frames:
        owner = live.resolve("self", frame) if frame.module == "pandas.core.reshape.reshape" else None
        if is_a(owner, _UNSTACKER) and type(shape := attribute(owner, "full_shape")) is tuple:
            return Pivot(tuple(map(int, shape)), len(attribute(owner, "index")))
    return None


def _encoding(live: Live) -> Dummies | None:
    frame = next((frame for frame, _ in live.frames if frame.function == "_get_dummies_1d"), None)
    if frame is None or not {"codes", "number_of_cols"} <= frame.values.keys():
        return None
    name, rows = attribute(live.resolve("data", frame), "_name"), (frame.values["codes"].shape or (0,))[0]
    categories, started = int(frame.values["number_of_cols"].literal or 0), frame.values.get("dummy_mat")
    return Dummies(name if type(name) is str else None, rows, categories, (started and started.dtype) or "bool")


def judge(evidence: Evidence) -> Finding | None:
    if (step := next(failing_steps(evidence), None)) is None or step.failed is None:
        return None
    if dummies := evidence.fact(Dummies):
        return _dummies(evidence, step, step.failed, dummies)
    if pivot := evidence.fact(Pivot):
        return _pivot(evidence, step.failed, pivot)
    return _matrix(evidence, step, step.failed) or _one_hot(evidence, step, step.failed)


def _dummies(evidence: Evidence, step: Step, node: ast.expr, dummies: Dummies) -> Finding | None:
    shape = (dummies.rows, dummies.categories)
    if dummies.categories < _FEWEST_CATEGORIES or (size := blamed_size(evidence, shape, dummies.dtype)) is None:
        return None
    name = dummies.column or label(next(iter(getattr(node, "args", ())), node))
    summary = (
        f"`{name}` has {dummies.categories:,} distinct values, so `get_dummies` makes {format_dimensions(shape)} "
        f"cells: {format_bytes(size)}, with one cell set in each row."
    )
    fix = _fix(evidence, step, sparsity.sparse_dummies, size - dummies.rows * _BYTES_PER_ENTRY)
    advice = (
        f"Pass `sparse=True` if what follows takes sparse data; or use the codes of `{name}`, or group its rare values."
    )
    return _finding(evidence, summary, name, size, fix or Advice(advice))


def _pivot(evidence: Evidence, node: ast.expr, pivot: Pivot) -> Finding | None:
    """pandas first makes a mask of the cells, and then their values, so the request may be for either."""
    cells = math.prod(pivot.shape)
    size = max(cells * _PIVOT_CELL, evidence.failure.requested or 0)
    if pivot.filled * _BYTES_PER_ENTRY * _SPARSER > size or is_last_straw(evidence, size):
        return None
    summary = (
        f"`{label(node)}` spreads {pivot.filled:,} values over {format_dimensions(pivot.shape)} cells, "
        f"most of them empty: about {format_bytes(size)}."
    )
    advice = Advice(
        "Keep the table in its long form, or build a sparse matrix from the codes of its two keys.",
        "scipy.sparse.csr_array((values, (pd.factorize(row_keys)[0], pd.factorize(column_keys)[0])))",
    )
    table = next((name for name in names_read(node) if _is_table(evidence, name)), label(node))
    return _finding(evidence, summary, table, size, advice)


def _is_table(evidence: Evidence, name: str) -> bool:
    value = evidence.nearest.values.get(name) if evidence.nearest else None
    return value is not None and value.kind in ("table", "column")


def _matrix(evidence: Evidence, step: Step, node: ast.expr) -> Finding | None:
    frame = next((frame for frame in evidence.frames if frame.function in _DENSIFIERS), None)
    is_written = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and last_name(node) in _DENSIFIERS
    owner = step.shapes.arguments(node)[0] if isinstance(node, ast.Call) and is_written else None
    matrix = frame.values.get("self") if frame else step.shapes.of(owner) if owner else None
    if matrix is None or not matrix.shape or (size := blamed_size(evidence, matrix.shape, matrix.dtype)) is None:
        return None
    if (matrix.bytes or 0) * _SPARSER > size:
        return None
    name = label(owner or node)
    sizes = f"{format_dimensions(matrix.shape)} cells: {format_bytes(size)}"
    if owner:
        summary = (
            f"`{name}` takes {format_bytes(matrix.bytes)} while sparse, and `{last_name(node)}` stores all {sizes}."
        )
    else:
        summary = f"`{name}` makes a sparse matrix of {format_bytes(matrix.bytes)} dense, with all {sizes}."
    rewrite = sparsity.without_densifying if owner else sparsity.sparse_encoder if _encodes(evidence.frames) else None
    fix = _fix(evidence, step, rewrite, size) if rewrite and matrix.kind == "sparse" else None
    advice = "Keep it sparse, which most of scikit-learn accepts, or make one block of rows dense at a time."
    return _finding(evidence, summary, name, size, fix or Advice(advice))


def _encodes(frames: tuple[Frame, ...]) -> bool:
    return any(frame.module == "sklearn.preprocessing._encoders" for frame in frames)


def _one_hot(evidence: Evidence, step: Step, node: ast.expr) -> Finding | None:
    match node:
        case ast.Call(_, [labels, *_]) if last_name(node) in _ENCODERS:
            pass
        case ast.Subscript(ast.Call() as identity, labels) if last_name(identity) in ("eye", "identity"):
            pass
        case ast.Call() if last_name(node) in ("eye", "identity"):
            return _identity_for_one_hot(evidence, step, node)
        case ast.Call() if last_name(node) == "zeros" and (indices := _set_to_one(step)):
            labels = indices
        case _:
            return None
    shape, size = step.shapes.shape(labels), evidence.failure.requested
    if not shape or size is None or size < math.prod(shape) * _FEWEST_CATEGORIES * 8:
        return None
    summary = (
        f"`{label(node)}` gives each of the {math.prod(shape):,} values of `{label(labels)}` a row of "
        f"{format_bytes(size // math.prod(shape))} with one cell set: {format_bytes(size)}."
    )
    return _finding(evidence, summary, label(labels), size, _KEEP_LABELS)


def _identity_for_one_hot(evidence: Evidence, step: Step, node: ast.Call) -> Finding | None:
    """With many classes, `np.eye(k)[labels]` fails before it has picked any rows."""
    picking, sides = step.parsed.parent(node), step.shapes.sizes(node.args[:1])
    if not isinstance(picking, ast.Subscript) or picking.value is not node or not step.shapes.shape(picking.slice):
        return None
    if not sides or (size := evidence.failure.requested) is None or size < sides[0] ** 2:
        return None
    summary = (
        f"To encode `{label(picking.slice)}`, `{label(node)}` first makes {format_dimensions(sides * 2)} cells "
        f"with one set in each row: {format_bytes(size)}."
    )
    return _finding(evidence, summary, label(picking.slice), size, _KEEP_LABELS)


def _set_to_one(step: Step) -> ast.expr | None:
    """`labels`, where the next statement is `hot[np.arange(n), labels] = 1`."""
    block = block_of(step.parsed, step.statement)
    match block[block.index(step.statement) + 1 :]:
        case [ast.Assign([ast.Subscript(ast.Name(name), ast.Tuple([*_, labels]))], ast.Constant(1)), *_]:
            return labels if name == assigned_name(step.statement) else None
    return None


def _fix(evidence: Evidence, step: Step, rewrite: Rewrite, frees: int) -> Fix | None:
    try:
        title, edits, actions, computes = rewrite(evidence, step)
    except UnsafeEdit:
        return None
    note = "The values are the same, but sparse; later cells that need a dense array must convert it."
    if computes:
        note += " Sparse arithmetic rounds differently, and an estimator may choose another solver."
    effect: Effect = "changes-numerics" if computes else "same-results"
    return Fix(title, effect, note=note, frees=frees, edits=edits, actions=actions)


def _finding(evidence: Evidence, summary: str, name: str, size: int, remedy: Fix | Advice) -> Finding:
    return Finding(
        "densified",
        summary,
        culprits=(name,),
        fixes=(remedy,) if isinstance(remedy, Fix) else (),
        advice=(remedy,) if isinstance(remedy, Advice) else (),
        strength=blame(evidence, size),
        bytes=size,
    )
