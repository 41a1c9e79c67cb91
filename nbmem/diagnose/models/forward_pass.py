"""The call of a torch model that was running, and about how much memory one row of its input takes."""

import ast
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbmem.diagnose.capture import Live
from nbmem.diagnose.errors.parse import itemsize
from nbmem.diagnose.running.scopes import RunningScope, outside_the_model, running_scopes
from nbmem.holders.catalog import describe
from nbmem.holders.passive import MISSING, attribute, class_name, instance_dict, is_a
from nbmem.records import Value
from nbmem.source.names import calls

MODULE = "torch.nn.Module"
_MOVES = ("to", "cuda", "float", "half", "double", "bfloat16", "long")


@dataclass(frozen=True)
class ForwardPass:
    scope: RunningScope
    call: ast.Call
    model: Value
    evaluating: bool
    inputs: dict[str | int, Value]  # the tensors that the model was given, by position or keyword
    rows: int
    widest: int  # bytes a row, in the layer with the largest output
    output: int  # bytes a row

    @property
    def text(self) -> str:
        return self.scope.parsed.text(self.call)

    @property
    def least(self) -> int:
        """What the pass needs even with gradients off: a layer's input and its output."""
        return 2 * self.widest * self.rows


def find_forward_pass(live: Live) -> tuple[ForwardPass, object] | None:
    """The pass, and the live model."""
    scopes = outside_the_model(running_scopes(live.evidence)) if "torch" in sys.modules else []
    if not scopes:
        return None
    scope = scopes[-1]
    entered, given = _entered(live, scope)
    for call in _candidates(scope):
        model = live.resolve(call.func, scope.frame)
        if is_a(model, MODULE) and (entered is MISSING or model is entered):
            inputs = given if model is entered else _written_inputs(call, scope)
            if shapes := [value.shape for value in inputs.values() if value.shape]:
                return _measured(live, scope, call, model, inputs, shapes[0]), model
    return None


def without_moves(node: ast.expr) -> ast.expr:
    """`x` of `x.float().to(device)`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MOVES:
        node = node.func.value
    return node


def submodules(model: object) -> Iterator[Any]:
    """The model and every module in it, in the order in which they were added."""
    pending, seen = [model], set()
    while pending:
        if id(module := pending.pop()) not in seen and module is not None:
            seen.add(id(module))
            yield module
            pending.extend(reversed(instance_dict(module).get("_modules", {}).values()))


def _entered(live: Live, scope: RunningScope) -> tuple[object, dict[str | int, Value]]:
    """The first model that the scope had called, with the tensors that it was given."""
    start = next(index for index, (frame, _) in enumerate(live.frames) if frame is scope.frame)
    for frame, running in live.frames[start:]:
        if frame.function == "_call_impl" and frame.module.startswith("torch.nn"):
            found = running.f_locals
            given = {**dict(enumerate(found.get("args", ()))), **found.get("kwargs", {})}
            return found.get("self"), {key: describe(one) for key, one in given.items() if is_a(one, "torch.Tensor")}
    return MISSING, {}


def _candidates(scope: RunningScope) -> list[ast.Call]:
    """The failing call, or the one whose argument was being moved."""
    if isinstance(scope.node, ast.stmt):
        return calls(scope.node)
    around = [node for node in scope.parsed.ancestors(scope.node) if isinstance(node, ast.Call)]
    moving = without_moves(scope.node) is not scope.node
    return around if moving else [scope.node] if isinstance(scope.node, ast.Call) else []


def _written_inputs(call: ast.Call, scope: RunningScope) -> dict[str | int, Value]:
    given: dict[str | int, ast.expr] = dict(enumerate(call.args))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    values = {key: scope.value(without_moves(node)) for key, node in given.items()}
    return {key: value for key, value in values.items() if value and value.kind == "tensor"}


def _measured(
    live: Live,
    scope: RunningScope,
    call: ast.Call,
    model: object,
    inputs: dict[str | int, Value],
    shape: tuple[int, ...],
) -> ForwardPass:
    value, rows, requested = describe(model), max(1, shape[0]), live.evidence.failure.requested or 0
    size = itemsize(value.dtype) or 4
    widths = [math.prod(shape[1:]), *_widths(model, shape[1:])]
    widest = max(max(widths) * size, requested // rows)
    evaluating = attribute(model, "training") is False
    return ForwardPass(scope, call, value, evaluating, inputs, rows, widest, widths[-1] * size)


def _widths(model: object, row: tuple[int, ...]) -> Iterator[int]:
    """The elements a row after each layer, if the layers run in the order in which they were added."""
    elements, features = math.prod(row), row[0] if row else 1
    for module in submodules(model):
        own, name = instance_dict(module), class_name(type(module))
        if is_a(module, "torch.nn.Embedding"):
            positions, features = math.prod(row), own["embedding_dim"]
        elif is_a(module, "torch.nn.Linear"):
            takes = own["in_features"]
            in_sequence = takes == features or (row and takes == row[-1] and elements == math.prod(row))
            positions, features = elements // (takes if in_sequence else features) or 1, own["out_features"]
            positions = positions if in_sequence or len(row) == 1 else 1
        elif is_a(module, "torch.nn.modules.conv._ConvNd"):
            positions, stride = elements // features, math.prod(own["stride"])
            positions, features = positions * stride if own["transposed"] else positions // stride, own["out_channels"]
        elif name.startswith("Adaptive") and "Pool" in name:
            positions = _product(own.get("output_size"), name)
        elif name.startswith(("MaxPool", "AvgPool")):
            positions = elements // features // _product(own.get("stride"), name)
        else:
            continue
        features = max(1, features)
        elements = max(1, positions) * features
        yield elements


def _product(size: object, layer: str) -> int:
    """A pooling layer's size over all its dimensions, which its name gives: `MaxPool2d`."""
    if isinstance(size, tuple):
        return math.prod(part or 1 for part in size)
    return int(size ** int(layer[-2])) if isinstance(size, int) and layer[-2].isdigit() else 1
