"""TensorFlow tensors and variables, and Keras models on any back end."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nbmem.holders.contents import Adapter, Content, Facts, Link, Role, Span, nothing
from nbmem.holders.objects import attributes
from nbmem.holders.passive import attribute, instance_dict, is_a

_WEIGHT_LISTS = ("_trainable_variables", "_non_trainable_variables", "_trainable_weights", "_non_trainable_weights")
_WEIGHTS = dict.fromkeys(_WEIGHT_LISTS, Role.WEIGHT)
_LAYER = "keras.src.layers.layer.Layer"


def _facts(shape: tuple[int, ...], dtype: Any, device: str) -> Facts:
    gpu = re.search(r"GPU:(\d+)", device)
    sized = dtype.name not in ("string", "resource", "variant") and None not in shape
    return {
        "shape": None if None in shape else shape,
        "dtype": dtype.name,
        "bytes": math.prod(shape) * dtype.size if sized else None,
        "place": f"cuda:{gpu[1]}" if gpu else "host",
    }


def _tensor_facts(tensor: Any) -> Facts:
    return _facts(tensor._shape_tuple(), tensor.dtype, tensor.backing_device)


def _variable_facts(variable: object) -> Facts:
    own = instance_dict(variable)
    shape = (None,) if own["_shape"].rank is None else tuple(own["_shape"].as_list())
    return _facts(shape, own["_dtype"], own["_handle"].device) | {"requires_grad": bool(own["_trainable"])}


def _read(facts_of: Callable[[Any], Facts], obj: object) -> Iterator[Span]:
    # TensorFlow does not tell where a buffer is, so tensors that share one count it each.
    facts = facts_of(obj)
    if facts["bytes"]:
        yield Span(facts["place"], None, facts["bytes"], "other tensors")


def _keras_variable_facts(variable: object) -> Facts:
    own = instance_dict(variable)
    shape, dtype = tuple(own["_shape"]), str(own["_dtype"])
    bits = re.search(r"\d+", dtype)
    size = math.prod(shape) * (int(bits[0]) if bits else 8) // 8
    return {"shape": shape, "dtype": dtype, "bytes": size, "requires_grad": bool(own["_trainable"])}


def _members(layer: object, name: str) -> list[Any]:
    found = attribute(layer, name)
    return list.copy(found) if is_a(found, list) else []


def _model_facts(model: object) -> Facts:
    layers, seen = [model], {id(model)}
    weights: dict[int, object] = {}
    for layer in layers:
        weights |= {id(weight): weight for name in _WEIGHT_LISTS for weight in _members(layer, name)}
        for inner in _members(layer, "_layers"):
            if id(inner) not in seen:
                seen.add(id(inner))
                layers.append(inner)
    facts = [_keras_variable_facts(weight) for weight in weights.values()]
    return {"bytes": sum(each["bytes"] for each in facts), "requires_grad": any(f["requires_grad"] for f in facts)}


def _read_keras_variable(variable: object) -> Iterator[Content]:
    yield Link("_value", attribute(variable, "_value"))


ADAPTERS = (
    Adapter(
        "tensorflow.python.framework.ops.EagerTensor", "device-array", partial(_read, _tensor_facts), _tensor_facts
    ),
    Adapter(
        "tensorflow.python.ops.resource_variable_ops.BaseResourceVariable",
        "device-array",
        partial(_read, _variable_facts),
        _variable_facts,
    ),
    # A traced graph is thousands of small objects, and no data.
    Adapter("tensorflow.python.framework.ops.Graph", "other", nothing),
    Adapter("tensorflow.python.eager.context.Context", "other", nothing),
    Adapter("keras.src.backend.common.variables.Variable", "other", _read_keras_variable, _keras_variable_facts),
    Adapter(_LAYER, "model", partial(attributes, roles=_WEIGHTS), _model_facts),
    Adapter(
        "keras.src.optimizers.base_optimizer.BaseOptimizer",
        "optimizer",
        partial(attributes, role=Role.OPTIMIZER_STATE, roles=_WEIGHTS),
    ),
)
