"""What a torch model needs whatever the batch: its weights, their gradients and the optimizer's state."""

import ast
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from nbmem.diagnose.facts.models.forward_pass import MODULE
from nbmem.diagnose.facts.models.grad_mode import is_training
from nbmem.diagnose.facts.models.precision import has_bfloat16
from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.facts.scopes import running_scopes
from nbmem.holders.catalog import describe
from nbmem.holders.children import nearby, submodules
from nbmem.holders.passive import attribute, class_name, instance_dict, is_a
from nbmem.records import Holder, Holders, Value
from nbmem.units import itemsize

Stage = Literal["building", "moving", "running", "stepping"]

LORA_RANK = 8
_PACKED = "4 bits"
# GPTQ and AWQ pack their weights, nearly always of 4 bits, into `int32`.
_QUANTISED_BITS = {_PACKED: 4, "int32": 4, "int8": 8, "uint8": 8, "float8_e4m3fn": 8}
_OPTIMIZER = "torch.optim.Optimizer"
_CONVERSIONS = {"double": 8, "float": 4, "half": 2, "bfloat16": 2}
_LOADING = ("from_pretrained", "from_config", "load_state_dict")
# Tensors of a parameter's size that an optimizer always keeps, and the options that each add one.
_STATES = {
    **dict.fromkeys(("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "SparseAdam", "Adadelta", "Rprop"), 2),
    **dict.fromkeys(("RMSprop", "Adagrad", "ASGD", "Lion"), 1),
    **dict.fromkeys(("SGD", "Adafactor", "Muon"), 0),
}
_STATE_OPTIONS = ("momentum", "amsgrad", "centered")


class ModelSize(NamedTuple):
    stage: Stage
    names: tuple[str, ...]  # of the models, the largest first, or the name that one was about to get
    optimizer: str  # its name, if there is one
    optimizer_type: str
    parameters: int
    itemsize: int
    dtype: str
    weights: int
    trainable: int  # bytes
    state: int
    scratch: int  # what `step()` takes for a moment
    adapters: int  # the parameters that LoRA would train
    trains: bool
    capacity: int  # what it could have with nothing in its way but the data that the cell uses
    idle: int  # what could make way for it
    quantised_bits: int = 0  # of most of the weights, if they are quantised already
    half: str = "bfloat16"  # the 16-bit type that the hardware computes in


def measure_model(scene: Scene) -> ModelSize | None:
    if "torch" not in sys.modules or scene.failure.in_worker or (stage := _stage(scene)) is None:
        return None
    found = [(path, value) for path, value in nearby(_in_reach(scene), depth=1) if is_a(value, MODULE, _OPTIMIZER)]
    models = [(path, value) for path, value in found if is_a(value, MODULE)]
    if stage in ("building", "moving"):
        models = [(path, value) for path, value in models if _is_being_made(scene, value)]
    tensors: dict[int, Value] = {}
    sizes = {path: _add_weights(model, tensors, scene.place, stage) for path, model in models}
    idle = [(name, value) for name, value in scene.namespace.items() if is_a(value, _OPTIMIZER)]
    optimizers = {
        id(value): (path, value)
        for path, value in reversed([*found, *idle[-1:]] if stage in ("running", "stepping") else [])
        if is_a(value, _OPTIMIZER) and any(id(one) in tensors for one, _ in optimized(value))
    }
    if not tensors and stage != "building":
        return None
    return _model_size(scene, stage, sizes, tensors, list(optimizers.values()), {id(model) for _, model in models})


def _stage(scene: Scene) -> Stage | None:
    stage: Stage | None = None
    for frame in scene.own_frames:
        own = frame.instance
        if is_a(own, _OPTIMIZER):
            stage = "stepping"
        elif is_a(own, MODULE) and frame.function == "_apply":
            return "moving"
        elif (is_a(own, MODULE) and frame.function == "__init__") or frame.function in _LOADING:
            stage = "building"
        elif frame.function in ("_call_impl", "backward") and frame.module.startswith("torch."):
            stage = "running"
    return stage


def _in_reach(scene: Scene) -> Iterator[tuple[str, object]]:
    """The notebook's own names come first."""
    uses = scene.uses
    # `loss.backward()` and `optimizer.step()` do not name the model, but they reach its weights.
    sharing = {name for row in scene.held if row.part("weights") and uses & {*row.variables} for name in row.variables}
    yield from ((name, scene.namespace[name]) for name in sorted(uses | sharing) if name in scene.namespace)
    for frame in scene.own_frames:
        for name, value in frame.locals.items():
            if name == "self" or is_a(value, MODULE, _OPTIMIZER, list):
                yield name if frame.is_users and name != "self" else class_name(type(value)), value


def _is_being_made(scene: Scene, model: object) -> bool:
    """A model that an earlier statement finished is in the way, and no part of this one."""
    return not any(value is model for value in scene.namespace.values()) or any(
        frame.instance is model for frame in scene.own_frames
    )


def _add_weights(model: object, tensors: dict[int, Value], place: str, stage: Stage) -> int:
    """Note the model's tensors that no other has, and return how many elements they have."""
    elements = 0
    for module in submodules(model):
        own = instance_dict(module)
        for tensor in (*own.get("_parameters", {}).values(), *own.get("_buffers", {}).values()):
            if tensor is not None and id(tensor) not in tensors:
                value = _unpacked(tensor)
                if value.place == place or stage in ("building", "moving"):
                    tensors[id(tensor)] = value
                    elements += _elements(value)
    return elements


def _unpacked(tensor: object) -> Value:
    """bitsandbytes packs 4-bit weights into a column of another type, and notes their real shape beside it."""
    value, shape = describe(tensor), attribute(attribute(tensor, "quant_state"), "shape")
    return replace(value, shape=tuple(shape), dtype=_PACKED) if is_a(shape, "torch.Size") else value


def _bytes(value: Value, converted: int | None = None) -> int:
    if value.dtype == _PACKED:
        return _elements(value) // 2
    return _elements(value) * ((None if value.dtype in _QUANTISED_BITS else converted) or itemsize(value.dtype) or 4)


def _quantised_bits(tensors: list[Value]) -> int:
    quantised = [value for value in tensors if value.dtype in _QUANTISED_BITS]
    # Embeddings stay in floats, and beside packed layers they can take most of the bytes.
    if 4 * sum(map(_bytes, quantised)) <= sum(map(_bytes, tensors)):
        return 0
    return _QUANTISED_BITS[str(max(quantised, key=_bytes).dtype)]


def _elements(value: Value) -> int:
    return math.prod(value.shape or ())


def optimized(optimizer: object) -> Iterator[tuple[object, Mapping[str, Any]]]:
    for group in instance_dict(optimizer).get("param_groups", ()):
        yield from ((parameter, group) for parameter in group["params"])


def state_size(optimizer: object, parameter: object, group: Mapping[str, Any], size: int) -> int:
    if (known := _STATES.get(class_name(type(optimizer)))) is not None:
        return size * (known + sum(bool(group.get(option)) for option in _STATE_OPTIONS))
    kept: Any = next(
        (state for key, state in instance_dict(optimizer).get("state", {}).items() if key is parameter), {}
    )
    return sum(describe(value).bytes or 0 for value in kept.values())


def _converted_itemsize(scene: Scene) -> int | None:
    for frame in scene.own_frames:
        if frame.module == "torch.nn.modules.module" and frame.function in ("to", *_CONVERSIONS):
            return _CONVERSIONS.get(frame.function) or getattr(frame.locals.get("dtype"), "itemsize", None)
    return None


def _model_size(
    scene: Scene,
    stage: Stage,
    sizes: dict[str, int],
    tensors: dict[int, Value],
    optimizers: list[tuple[str, object]],
    models: set[int],
) -> ModelSize:
    converted = _converted_itemsize(scene)
    size = {key: _bytes(value, converted) for key, value in tensors.items()}
    trained = [
        (optimizer, parameter, group)
        for _, optimizer in optimizers
        for parameter, group in optimized(optimizer)
        if id(parameter) in tensors and tensors[id(parameter)].requires_grad
    ]
    state = sum(state_size(optimizer, parameter, group, size[id(parameter)]) for optimizer, parameter, group in trained)
    trainable = [size[key] for key, value in tensors.items() if value.requires_grad]
    matrices = [value.shape for value in tensors.values() if value.shape and len(value.shape) > 1]
    name, optimizer = optimizers[0] if optimizers else ("", None)
    # An adaptive optimizer makes temporaries: for all the parameters together if `foreach`, which is the default
    # on a GPU, or else for one at a time.
    together = any(frame.function.startswith("_multi_tensor") for frame in scene.frames)
    together |= scene.place != "host" and all(group.get("foreach") is not False for *_, group in trained)
    scratch = sum(trainable) if together else 2 * max(trainable, default=0)
    if all(group.get("fused") for *_, group in trained):
        scratch = 0
    return ModelSize(
        stage=stage,
        names=_names(scene, stage, sorted(filter(sizes.__getitem__, sizes), key=lambda path: -sizes[path])),
        optimizer=name,
        optimizer_type=class_name(type(optimizer)) if optimizers else "",
        parameters=sum(map(_elements, tensors.values())),
        itemsize=round(sum(size.values()) / (sum(map(_elements, tensors.values())) or 1)) or (1 if tensors else 4),
        dtype="" if converted else _dtype(scene, list(tensors.values())),
        weights=sum(size.values()),
        trainable=sum(trainable),
        state=state,
        scratch=scratch if stage == "stepping" and state and class_name(type(optimizer)) != "SGD" else 0,
        adapters=sum(LORA_RANK * (shape[0] + math.prod(shape[1:])) for shape in matrices),
        trains=stage == "stepping" or is_training(scene),
        capacity=_capacity(scene),
        idle=_idle(scene, models | {id(optimizer) for _, optimizer in optimizers}),
        quantised_bits=_quantised_bits(list(tensors.values())),
        half="bfloat16" if has_bfloat16(scene.place) else "float16",
    )


def _names(scene: Scene, stage: Stage, found: list[str]) -> tuple[str, ...]:
    if stage in ("running", "stepping") or (found and is_a(scene.namespace.get(found[0]), MODULE)):
        return tuple(found)
    assigning = (scope for scope in running_scopes(scene) if isinstance(scope.statement, ast.Assign))
    return (*[scope.parsed.text(scope.statement.targets[0]) for scope in assigning][:1], *found)  # type: ignore[attr-defined]


def _dtype(scene: Scene, tensors: list[Value]) -> str:
    """That of the largest weight or, where none is left, the one in which layers are made."""
    largest = max(tensors, key=_elements, default=None)
    return (largest and largest.dtype) or str(sys.modules["torch"].get_default_dtype()).removeprefix("torch.")


def _is_needed_data(row: Holder, scene: Scene) -> bool:
    return not (scene.uses.isdisjoint(row.variables) or row.part("weights") or row.part("activations"))


def _capacity(scene: Scene) -> int:
    needed = Holders(tuple(row for row in scene.held if _is_needed_data(row, scene)))
    data = needed.total() - needed.part("gradients") - needed.part("optimizer state")
    if (device := scene.device) is None or device.total is None:
        mapped = scene.holders.at("disk").part("weights")  # `from_pretrained` leaves them in their file
        # A dataset that crowds the model out is another matter.
        return scene.room - scene.in_frames + scene.held_bytes + mapped - min(data, scene.held_bytes // 4)
    pools = sum(pool.bytes for pool in device.pools)
    context = max(0, device.own - (device.reserved or 0) - pools) if device.own else 0
    return min(device.total - context, device.cap or device.total) - min(data, device.total // 4)


def _idle(scene: Scene, own: set[int]) -> int:
    """All that neither the failing code nor this model holds."""
    others = (
        row for row in scene.held if all(one.origin != "frame" and one.identity not in own for one in row.references)
    )
    idle = sum(row.bytes for row in others if not _is_needed_data(row, scene))
    if (device := scene.device) is None:
        return idle
    return idle + (device.used or 0) - (device.own or device.used or 0) + sum(pool.bytes for pool in device.pools)
