"""What a torch model needs whatever the batch: its weights, their gradients and the optimizer's state."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from nbmem.diagnose.capture import Live
from nbmem.diagnose.errors.parse import itemsize
from nbmem.diagnose.models.forward_pass import MODULE, submodules
from nbmem.holders.catalog import describe
from nbmem.holders.children import nearby
from nbmem.holders.passive import class_name, instance_dict, is_a
from nbmem.records import Value

Stage = Literal["building", "moving", "running", "stepping"]

LORA_RANK = 8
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


@dataclass(frozen=True)
class Budget:
    stage: Stage
    names: tuple[str, ...]  # of the models, the largest first
    optimizer: str  # its name, if there is one
    optimizer_type: str
    parameters: int
    itemsize: int
    weights: int
    trainable: int  # bytes
    state: int
    scratch: int  # what `step()` takes for a moment
    adapters: int  # the parameters that LoRA would train
    identities: frozenset[int]  # of the models and optimizers


def measure_models(live: Live) -> Budget | None:
    if "torch" not in sys.modules or live.evidence.failure.in_worker or (stage := _stage(live)) is None:
        return None
    found = [(path, value) for path, value in nearby(_in_reach(live), depth=1) if is_a(value, MODULE, _OPTIMIZER)]
    models = [(path, value) for path, value in found if is_a(value, MODULE)]
    if stage in ("building", "moving"):
        models = [(path, value) for path, value in models if _is_being_made(live, value)]
    tensors: dict[int, Value] = {}
    sizes = {path: _add_weights(model, tensors, live.evidence.place, stage) for path, model in models}
    idle = [(name, value) for name, value in live.namespace.items() if is_a(value, _OPTIMIZER)]
    optimizers = {
        id(value): (path, value)
        for path, value in reversed([*found, *idle[-1:]] if stage in ("running", "stepping") else [])
        if is_a(value, _OPTIMIZER) and any(id(one) in tensors for one, _ in optimized(value))
    }
    if not tensors and stage != "building":
        return None
    return _budget(live, stage, sizes, tensors, list(optimizers.values()), {id(model) for _, model in models})


def _stage(live: Live) -> Stage | None:
    stage: Stage | None = None
    for frame, running in live.frames:
        own = running.f_locals.get("self") if frame.function != "<module>" else None
        if is_a(own, _OPTIMIZER):
            stage = "stepping"
        elif is_a(own, MODULE) and frame.function == "_apply":
            return "moving"
        elif (is_a(own, MODULE) and frame.function == "__init__") or frame.function in _LOADING:
            stage = "building"
        elif frame.function in ("_call_impl", "backward") and frame.module.startswith("torch."):
            stage = "running"
    return stage


def _in_reach(live: Live) -> Iterator[tuple[str, object]]:
    """The notebook's own names come first."""
    uses = live.evidence.uses
    # `loss.backward()` and `optimizer.step()` do not name the model, but they reach its weights.
    sharing = {root for row in live.evidence.held if row.part("weights") and uses & {*row.roots} for root in row.roots}
    yield from ((name, live.namespace[name]) for name in sorted(uses | sharing) if name in live.namespace)
    for frame, running in live.frames:
        for name, value in list(running.f_locals.items()) if frame.function != "<module>" else ():
            if name == "self" or is_a(value, MODULE, _OPTIMIZER, list):
                yield name if frame.is_users and name != "self" else class_name(type(value)), value


def _is_being_made(live: Live, model: object) -> bool:
    """A model that an earlier statement finished is in the way, and no part of this one."""
    return not any(value is model for value in live.namespace.values()) or any(
        running.f_locals.get("self") is model for frame, running in live.frames if frame.function != "<module>"
    )


def _add_weights(model: object, tensors: dict[int, Value], place: str, stage: Stage) -> int:
    """Note the model's tensors that no other has, and return how many elements they have."""
    elements = 0
    for module in submodules(model):
        own = instance_dict(module)
        for tensor in (*own.get("_parameters", {}).values(), *own.get("_buffers", {}).values()):
            if tensor is not None and id(tensor) not in tensors:
                value = describe(tensor)
                if value.place == place or stage in ("building", "moving"):
                    tensors[id(tensor)] = value
                    elements += _elements(value)
    return elements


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


def _converted_itemsize(live: Live) -> int | None:
    for frame, running in live.frames:
        if frame.module == "torch.nn.modules.module" and frame.function in ("to", *_CONVERSIONS):
            return _CONVERSIONS.get(frame.function) or getattr(running.f_locals.get("dtype"), "itemsize", None)
    return None


def _budget(
    live: Live,
    stage: Stage,
    sizes: dict[str, int],
    tensors: dict[int, Value],
    optimizers: list[tuple[str, object]],
    models: set[int],
) -> Budget:
    converted = _converted_itemsize(live)
    size = {key: _elements(value) * (converted or itemsize(value.dtype) or 4) for key, value in tensors.items()}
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
    together = any(frame.function.startswith("_multi_tensor") for frame in live.evidence.frames)
    together |= live.evidence.place != "host" and all(group.get("foreach") is not False for *_, group in trained)
    scratch = sum(trainable) if together else 2 * max(trainable, default=0)
    if all(group.get("fused") for *_, group in trained):
        scratch = 0
    return Budget(
        stage=stage,
        names=tuple(sorted(filter(sizes.__getitem__, sizes), key=lambda path: -sizes[path])),
        optimizer=name,
        optimizer_type=class_name(type(optimizer)) if optimizers else "",
        parameters=sum(map(_elements, tensors.values())),
        itemsize=round(sum(size.values()) / (sum(map(_elements, tensors.values())) or 1)) or 4,
        weights=sum(size.values()),
        trainable=sum(trainable),
        state=state,
        scratch=scratch if stage == "stepping" and state and class_name(type(optimizer)) != "SGD" else 0,
        adapters=sum(LORA_RANK * (shape[0] + math.prod(shape[1:])) for shape in matrices),
        identities=frozenset(models | {id(optimizer) for _, optimizer in optimizers}),
    )
