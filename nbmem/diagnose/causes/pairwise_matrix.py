"""The code builds a value for every pair of rows, on purpose, and the N × M matrix does not fit.

**Evidence.** The failed request has the size of a broadcast with an added axis (`a[:, None] - b`), of a product such as
`a @ b.T` that is far larger than its factors, or of the result of `cdist`, `pdist`, `outer`, `corrcoef` or one of
scikit-learn's pairwise functions, also where a library makes that call.

**Fix.** Advice only: work through one side in blocks, and reduce each block before the next. The card gives a block
size that fits.
"""

import ast
import math
from collections.abc import Iterator
from typing import NamedTuple

from nbmem.diagnose.arrays.broadcasts import find_broadcast
from nbmem.diagnose.arrays.shapes import Shape, Shapes
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import blame, blamed_size
from nbmem.diagnose.running.lineage import Step, failing_steps, in_evaluation_order, label, lineage, name_of, names_read
from nbmem.records import Advice, Finding, Value
from nbmem.source.names import last_name
from nbmem.units import format_bytes, format_dimensions, plural

_FUNCTIONS = frozenset(
    {"cdist", "pdist", "distance_matrix", "outer", "ger", "corrcoef", "cov", "meshgrid", "einsum", "inner"}
    | {"pairwise_distances", "pairwise_kernels", "euclidean_distances", "manhattan_distances", "haversine_distances"}
    | {"nan_euclidean_distances", "cosine_similarity", "cosine_distances"}
    | {"linear_kernel", "rbf_kernel", "polynomial_kernel", "laplacian_kernel", "sigmoid_kernel", "chi2_kernel"}
)
_GROWTH = 8  # how many times larger than its inputs a table of pairs is, at least
_BLOCKS_AT_ONCE = 4  # a block and the temporaries made from it


class Side(NamedTuple):
    name: str
    rows: int


class Pairs(NamedTuple):
    maker: str
    sides: tuple[Side, Side]
    shape: Shape
    bytes: int
    step: Step | None = None  # with `node`, where the user wrote it
    node: ast.expr | None = None


def judge(evidence: Evidence) -> Finding | None:
    pairs = _broadcast(evidence) or next(_written(evidence), None) or next(_in_libraries(evidence), None)
    if pairs is None:
        return None
    first, second = pairs.sides
    others = "every other" if first == second else f"each of the {second.rows:,} of `{second.name}`"
    return Finding(
        "pairwise-matrix",
        f"`{pairs.maker}` pairs each of the {plural(first.rows, 'row')} of `{first.name}` with {others}: "
        f"{format_dimensions(pairs.shape)} values, {format_bytes(pairs.bytes)}.",
        culprits=(first.name, second.name),
        advice=tuple(_advice(evidence, pairs)),
        strength=blame(evidence, pairs.bytes),
        bytes=pairs.bytes,
    )


def _broadcast(evidence: Evidence) -> Pairs | None:
    found = find_broadcast(evidence)
    if found is None or not found.meant:
        return None
    sides = []
    for own, other in (found.operands, found.operands[::-1]):
        mine, theirs = ((1,) * (len(found.shape) - len(one.shape)) + one.shape for one in (own, other))
        rows = math.prod(size for size, opposite in zip(mine, theirs, strict=True) if opposite == 1)
        sides.append(Side(_array_name(own.node, found.step.shapes), rows))
    if min(side.rows for side in sides) < 2:
        return None
    return Pairs(label(found.node), (sides[0], sides[1]), found.shape, found.bytes, found.step, found.node)


def _written(evidence: Evidence) -> Iterator[Pairs]:
    for step in (step for start in failing_steps(evidence) for step in lineage(evidence, start)):
        for node in in_evaluation_order(step.expression):
            inputs = [(_array_name(given, step.shapes), step.shapes.of(given)) for given in _inputs(node, step.shapes)]
            arrays = [(name, value) for name, value in inputs if value and value.shape]
            if pairs := _measure(evidence, label(node), arrays):
                yield pairs._replace(step=step, node=node)


def _inputs(node: ast.expr, shapes: Shapes) -> list[ast.expr]:
    """The arrays whose rows the node pairs. A product with weights, `x @ w`, is a layer and pairs nothing."""
    if isinstance(node, ast.Call) and last_name(node) in _FUNCTIONS:
        return shapes.arguments(node)
    match shapes.factors(node):
        case [left, ast.Attribute(right, "T" | "mT") | ast.Call(ast.Attribute(right, "t" | "transpose"))]:
            weights = shapes.of(right)
            return [] if weights and weights.type.endswith("Parameter") else [left, right]
    return []


def _in_libraries(evidence: Evidence) -> Iterator[Pairs]:
    called = next(failing_steps(evidence), None)
    for frame in evidence.frames:
        if frame.function in _FUNCTIONS and not frame.is_users and called and called.failed:
            arrays = [(name, value) for name, value in frame.values.items() if value.shape and name != "out"]
            given = _array_name(called.failed, called.shapes)
            named = [(name_of(evidence, value.identity) or given, value) for _, value in arrays]
            for count in (2, 1):
                if pairs := _measure(evidence, label(called.failed), named[:count]):
                    yield pairs


def _measure(evidence: Evidence, maker: str, arrays: list[tuple[str, Value]]) -> Pairs | None:
    if not arrays:
        return None
    ends = arrays[:2] if len(arrays) > 1 else arrays * 2
    first, second = (Side(name, (value.shape or (0,))[0]) for name, value in ends)
    given = max(value.bytes or 0 for _, value in ends)
    condensed = [(first.rows * (first.rows - 1) // 2,)] if first == second else []  # as `pdist` returns it
    for shape in ((first.rows, second.rows), *condensed):
        if (size := blamed_size(evidence, shape, ends[0][1].dtype)) and size >= _GROWTH * given:
            return Pairs(maker, (first, second), shape, size)
    return None


def _array_name(node: ast.expr, shapes: Shapes) -> str:
    """`points` of `points[:, None, :]`."""
    found = (ast.unparse(inner) for inner in ast.walk(node) if isinstance(inner, ast.expr))
    return next((text for text in found if text in shapes.values and shapes.values[text].shape), label(node))


def _advice(evidence: Evidence, pairs: Pairs) -> Iterator[Advice]:
    name, rows = pairs.sides[0]
    fitting = (evidence.room or evidence.free or 0) * rows // (_BLOCKS_AT_ONCE * pairs.bytes)
    block = 1 << max(1, min(fitting, rows // 2)).bit_length() - 1
    yield Advice(
        f"Take `{name}` in blocks of {plural(block, 'row')} ({format_bytes(pairs.bytes * block // rows)} each), "
        "and reduce each block to what you need before the next.",
        _loop(pairs, block),
    )
    if any(frame.module.startswith("sklearn") for frame in evidence.frames):
        yield Advice("scikit-learn's `pairwise_distances_chunked` and `NearestNeighbors` work in blocks themselves.")


def _loop(pairs: Pairs, block: int) -> str:
    name = pairs.sides[0].name
    if pairs.step is None or pairs.node is None or name not in names_read(pairs.node):
        return ""
    parsed = pairs.step.parsed
    uses = [node for node in ast.walk(pairs.node) if isinstance(node, ast.Name) and node.id == name]
    if pairs.sides[0] == pairs.sides[1] and len(uses) == 1:
        return ""  # as in `pdist(x)`, where a block would be paired only with itself
    cut, text = min(map(parsed.end, uses)) - parsed.start(pairs.node), parsed.text(pairs.node)
    return (
        f"for start in range(0, len({name}), {block}):\n"
        f"    block = {text[:cut]}[start : start + {block}]{text[cut:]}\n"
        "    ...  # keep only its minimum, its sum or its top few"
    )
