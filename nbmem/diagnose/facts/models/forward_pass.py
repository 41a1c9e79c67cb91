"""The call of a torch model that was running, and about how much memory one row of its input takes."""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.diagnose.facts.scopes import RunningScope, running_scopes
from nbmem.holders.catalog import describe
from nbmem.holders.children import submodules
from nbmem.holders.passive import attribute, class_name, instance_dict, is_a
from nbmem.records import Value
from nbmem.source.names import calls
from nbmem.units import itemsize

MODULE = "torch.nn.Module"
_MOVES = ("to", "cuda", "float", "half", "double", "bfloat16", "long")


@dataclass(frozen=True)
class ForwardPass:
    scope: RunningScope
    call: ast.Call
    model: Any
    is_direct: bool  # otherwise the user's call is of something that runs the model, such as `generate`
    inputs: dict[str | int, Value]  # the tensors that the model was given, by position or keyword
    rows: int
    widest: int  # bytes a row, in the layer with the largest output
    output: int  # bytes a row

    @property
    def value(self) -> Value:
        return describe(self.model)

    @property
    def evaluating(self) -> bool:
        return attribute(self.model, "training") is False

    @property
    def text(self) -> str:
        return self.scope.parsed.text(self.call)

    @property
    def least(self) -> int:
        """What the pass needs even with gradients off: a layer's input and its output."""
        return 2 * self.widest * self.rows


def model_calls(scene: Scene) -> list[Frame]:
    """torch's frame for each module that was running, with `self`, `args` and `kwargs`; the outermost first."""
    return [
        frame for frame in scene.own_frames if frame.function == "_call_impl" and frame.module.startswith("torch.nn")
    ]


@once
def forward_pass(scene: Scene) -> ForwardPass | None:
    if not (scopes := running_scopes(scene)):
        return None
    scope = scopes[-1]
    beneath = scene.frames[scene.frames.index(scope.frame) :]
    entered = next((frame.locals for frame in model_calls(scene) if frame in beneath), {})
    given = {**dict(enumerate(entered.get("args", ()))), **entered.get("kwargs", {})}
    tensors = {key: describe(one) for key, one in given.items() if is_a(one, "torch.Tensor")}
    written = [(call, scope.evaluate(call.func)) for call in _candidates(scope)]
    for call, model in written:
        if is_a(model, MODULE) and model is entered.get("self", model):
            return _measured(scene, scope, call, model, tensors if entered else _written_inputs(call, scope), True)
    return _measured(scene, scope, written[0][0], entered["self"], tensors, False) if entered and written else None


def without_moves(node: ast.expr) -> ast.expr:
    """`x` of `x.float().to(device)`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MOVES:
        node = node.func.value
    return node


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
    scene: Scene, scope: RunningScope, call: ast.Call, model: object, inputs: dict[str | int, Value], is_direct: bool
) -> ForwardPass | None:
    if (shape := next((value.shape for value in inputs.values() if value.shape), None)) is None:
        return None
    rows, size = max(1, shape[0]), itemsize(describe(model).dtype) or 4
    widths = [math.prod(shape[1:]), *_widths(model, shape[1:])]
    widest = max(max(widths) * size, scene.requested // rows)
    return ForwardPass(scope, call, model, is_direct, inputs, rows, widest, widths[-1] * size)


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
