"""Tells a whole dataset from a batch, and finds one that was handed to numpy, scikit-learn, Keras or a TF session."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.running.lineage import name_of
from nbmem.diagnose.running.scopes import RunningScope, length_of, outside_the_model, running_scopes
from nbmem.holders.catalog import describe
from nbmem.holders.passive import is_a, item
from nbmem.records import Value
from nbmem.source.names import bound_names, calls, last_binding, last_name, root_name

FEWEST_ROWS = 32
_BATCH_NAME = re.compile(r"batch|chunk|^bsz?$|^b$", re.IGNORECASE)
_PREDICTING = frozenset(
    {"predict", "predict_proba", "predict_log_proba", "decision_function", "transform", "score", "score_samples"}
)
_ON_ONE_BATCH = ("__call__", "predict_on_batch", "train_on_batch", "test_on_batch")
_WIDENING = 4  # times; a smaller result is more likely a copy


@dataclass(frozen=True)
class WholeInput:
    library: Literal["numpy", "scikit-learn", "Keras", "TensorFlow"]
    scope: RunningScope
    name: str
    shape: tuple[int, ...]
    method: str = ""
    nested: bool = False  # lists, of which the library makes one array
    placeholder: str = ""


def whole_dataset(evidence: Evidence, rows: int) -> str | None:
    """The user's name for data of so many rows that the failing call took whole; None if that was a batch."""
    scopes = outside_the_model(running_scopes(evidence))
    if rows < FEWEST_ROWS or any(_takes_batches(scope, rows) for scope in scopes):
        return None
    for scope in scopes:
        for code in (scope.node, *scope.loops[:1]):
            for node in ast.walk(code):
                value = scope.value(node) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else None
                if isinstance(node, ast.expr) and _has_rows(value, rows) and root_name(node) not in scope.step_names:
                    return None if _was_made_as_batch(evidence, node) else scope.parsed.text(node)
    call = scopes[-1].node if scopes else None
    if isinstance(call, ast.Call) and not any(scope.repeats for scope in scopes):
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        return scopes[-1].parsed.text(given[0]) if given and not _names_a_batch(given[0]) else None
    return None


def _has_rows(value: Value | None, rows: int) -> bool:
    return value is not None and value.kind not in ("text", "other") and length_of(value) == rows


def _takes_batches(scope: RunningScope, rows: int) -> bool:
    """Whether a running loop draws these rows from a loader or an iterator, or cuts them out."""
    steps = scope.step_names
    for loop in (*scope.loops[:1], *scope.comprehensions):
        for node in ast.walk(loop):
            if isinstance(node, ast.For | ast.comprehension):
                drawn = [scope.values.get(name) for name in bound_names(node.target)]
                source = scope.value(node.iter)
                if any(_has_rows(value, rows) for value in drawn) or (source and source.kind == "loader"):
                    return True
            elif isinstance(node, ast.Subscript) and (length_of(scope.value(node.value)) or 0) >= rows:
                if any(isinstance(part, ast.Name) and part.id in steps for part in ast.walk(node.slice)):
                    return True
            elif isinstance(node, ast.Call) and last_name(node) in ("next", "split", "chunk"):
                return True
    return any(_BATCH_NAME.search(name) and value.literal == rows for name, value in scope.values.items())


def _was_made_as_batch(evidence: Evidence, node: ast.expr) -> bool:
    site = last_binding(evidence.cells, root_name(node) or "", evidence.site)
    return site is not None and isinstance(site.statement, ast.Assign) and _names_a_batch(site.statement.value)


def _names_a_batch(node: ast.AST) -> bool:
    names = (last_name(part) for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute))
    return any(name == "next" or _BATCH_NAME.search(name) for name in names)


def find_feed(live: Live) -> WholeInput | None:
    scopes = outside_the_model(running_scopes(live.evidence))
    if not scopes or live.evidence.failure.in_worker:
        return None
    modules = {frame.module.partition(".")[0] for frame in live.evidence.frames}
    if any(frame.module == "tensorflow.python.client.session" for frame in live.evidence.frames):
        return _session_feed(live, scopes[-1])
    if modules & {"keras", "tf_keras", "sklearn"}:
        return _estimator_feed(live, scopes)
    return _numpy_feed(live.evidence, scopes[-1]) if live.evidence.failure.library == "numpy" else None


def _session_feed(live: Live, scope: RunningScope) -> WholeInput | None:
    running = next((found.f_locals for frame, found in live.frames if frame.function == "_run"), {})
    if re.search(r"init(ializer|_op)\b", ast.unparse(scope.node)):
        return None  # a `tf.data` pipeline is meant to be given all of it
    fed: Any = running.get("feed_dict")
    pairs = list(dict.items(fed)) if is_a(fed, dict) else []
    if not pairs:
        return None
    converting = not any(frame.function == "_do_run" for frame in live.evidence.frames)
    placeholder, data = max(
        pairs, key=lambda pair: (converting and pair[1] is running.get("subfeed_val"), math.prod(_shape(pair[1])))
    )
    if not (shape := _shape(data)) or not (whole := whole_dataset(live.evidence, shape[0])):
        return None
    name, fed_to = (name_of(live.evidence, id(one)) for one in (data, placeholder))
    nested = converting and is_a(data, list, tuple)
    return WholeInput("TensorFlow", scope, name or whole, shape, "run", nested, fed_to or "")


def _shape(data: Any) -> tuple[int, ...]:
    """Of an array, or of nested lists going by their first items."""
    shape: list[int] = []
    while is_a(data, list, tuple) and len(shape) < 32:
        shape.append(describe(data).length or 0)
        data = item(data, 0)
    return (*shape, *(describe(data).shape or ()))


def _estimator_feed(live: Live, scopes: list[RunningScope]) -> WholeInput | None:
    frames = [frame for frame, _ in live.frames]
    first = next(
        index for index, frame in enumerate(frames) if frame.module.startswith(("keras", "tf_keras", "sklearn"))
    )
    callers = [scope for scope in scopes if any(scope.frame is frame for frame in frames[:first])]
    if not callers:
        return None
    scope, is_keras = callers[-1], not frames[first].module.startswith("sklearn")
    for call in islice(calls(scope.node), 4):
        callee = scope.value(call.func)
        method = "__call__" if callee and callee.kind in ("model", "other") else last_name(call)
        converts = method in ("fit", "predict", "evaluate") and any("convert_to" in one.function for one in frames)
        if not ((method in _ON_ONE_BATCH or converts) if is_keras else method in _PREDICTING) or not call.args:
            continue
        data = live.resolve(call.args[0], scope.frame)
        if (shape := _shape(data)) and _grows_with(live.evidence, shape[0]):
            name = whole_dataset(live.evidence, shape[0])
            return (
                WholeInput("Keras" if is_keras else "scikit-learn", scope, name, shape, method, is_a(data, list))
                if name
                else None
            )
    return None


def _grows_with(evidence: Evidence, rows: int) -> bool:
    failure = evidence.failure
    if failure.shape:
        return rows in failure.shape or failure.shape[0] % max(1, rows) == 0
    return failure.requested is None or failure.requested >= 64 * rows


def _numpy_feed(evidence: Evidence, scope: RunningScope) -> WholeInput | None:
    """A product with a matrix of weights, or a step after it, that is far wider than the data."""
    shape, requested = evidence.failure.shape, evidence.failure.requested
    if not shape or not shape[1:] or not requested or not any(_weights(scope, shape)):
        return None
    if not (name := whole_dataset(evidence, shape[0])):
        return None
    data = next((one.values[name] for one in running_scopes(evidence) if name in one.values), None)
    if data is None or not data.shape or requested < _WIDENING * (data.bytes or 0):
        return None
    return WholeInput("numpy", scope, name, data.shape)


def _weights(scope: RunningScope, shape: tuple[int, ...]) -> Iterator[Value]:
    for node in ast.walk(scope.function or scope.statement):
        right = None
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            right = node.right
        elif isinstance(node, ast.Call) and last_name(node) in ("dot", "matmul") and node.args:
            right = node.args[-1]
        # A transposed operand is never found, and that is how two sets of points are paired.
        if right and (value := scope.value(right)) and value.shape and value.shape[-1] == shape[-1] != shape[0]:
            yield value
