"""Finds the trained models and optimizers that would be lost with an error's frames."""

import sys
import weakref
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any

from nbmem import tracebacks
from nbmem.holders.graph import Root
from nbmem.holders.inventory import leaves
from nbmem.holders.passive import instance_dict, is_a
from nbmem.holders.scanning import scan
from nbmem.offload.find import parameters_of, state_of, without_torch_overrides
from nbmem.profile.holders import shell_roots
from nbmem.shell import Shell
from nbmem.tracebacks import is_users_file

_MODEL, _OPTIMIZER = "torch.nn.Module", "torch.optim.Optimizer"
_MOST_MEMBERS = 64  # of one local, such as a trainer or a list of models
_SECONDS_FOR_EACH = 1.0


@dataclass(eq=False)
class ModelsInFrames:
    objects: dict[str, Any]
    shared: frozenset[int]  # the ids of their tensors that variables hold too, and that must stay where they are
    updates: int  # about how often the weights have been changed
    model: "weakref.ref[Any] | None"  # when there are only optimizers, the surviving model that they train

    def own_tensors(self) -> list[Any]:
        return [tensor for one in self.objects.values() for tensor in _tensors(one) if id(tensor) not in self.shared]


def find_models_in_frames(error: BaseException, shell: Shell, ignoring: Set[int]) -> ModelsInFrames | None:
    if "torch" not in sys.modules or not (found := _in_frames(error)):
        return None
    variables = shell.variables()
    trainables = [value for value in variables.values() if is_a(value, _MODEL, _OPTIMIZER)]
    with without_torch_overrides():
        unwanted = {*ignoring, *map(id, trainables), *_half_built(error), *_parts(list(found.values()) + trainables)}
        if not (objects := {name: one for name, one in found.items() if id(one) not in unwanted and _is_trained(one)}):
            return None
        shared = _held_by_variables(objects, trainables, shell)
        objects = {name: one for name, one in objects.items() if not shared.issuperset(map(id, _tensors(one)))}
        weights = [weight for one in objects.values() for weight in _weights(one)]
        if not weights:
            return None
        models = [one for one in (*trainables, *found.values()) if is_a(one, _MODEL)]
        served = next((one for one in models if id(weights[0]) in map(id, parameters_of(one))), None)
        survives = served is not None and not any(is_a(one, _MODEL) for one in objects.values())
        return ModelsInFrames(objects, shared, max(map(_updates, weights)), weakref.ref(served) if survives else None)


def _in_frames(error: BaseException) -> dict[str, Any]:
    """The models and optimizers in the user's frames, under the names that the outermost one has for them."""
    found: dict[int, tuple[str, object]] = {}
    for frame in tracebacks.function_frames(error):
        if frame.f_globals.get("__name__") == "__main__" or is_users_file(frame.f_code.co_filename):
            for name, value in _with_members(frame.f_locals):
                if is_a(value, _MODEL, _OPTIMIZER):
                    fallback = "model" if is_a(value, _MODEL) else "optimizer"
                    found.setdefault(id(value), (name if name.isidentifier() and name != "self" else fallback, value))
    named: dict[str, object] = {}
    for name, value in sorted(found.values(), key=lambda entry: is_a(entry[1], _OPTIMIZER)):
        named[f"{name}_{len(named) + 1}" if name in named else name] = value
    return named


def _with_members(variables: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    yield from (own := list(variables.items()))
    for name, value in own:
        if type(value) in (list, tuple):
            yield from ((f"{name}_{index}", member) for index, member in enumerate(value[:_MOST_MEMBERS]))
        elif not is_a(value, _MODEL, "types.ModuleType"):
            members = islice((value if type(value) is dict else instance_dict(value)).items(), _MOST_MEMBERS)
            yield from ((key if type(key) is str else name, member) for key, member in list(members))


def _half_built(error: BaseException) -> set[int]:
    frames = (frame for frame in tracebacks.function_frames(error) if frame.f_code.co_name == "__init__")
    return {id(frame.f_locals.get(name)) for frame in frames for name in frame.f_code.co_varnames[:1]}


def _parts(objects: list[Any]) -> set[int]:
    """The layers of models, which go with those."""
    modules = sys.modules["torch"].nn.Module.modules
    models = (one for one in objects if is_a(one, _MODEL) and "_modules" in instance_dict(one))
    return {id(layer) for model in models for layer in modules(model) if layer is not model}


def _is_trained(trainable: object) -> bool:
    if is_a(trainable, _OPTIMIZER) and instance_dict(trainable).get("state"):
        return True
    return any(_updates(weight) or (weight.is_leaf and weight.grad is not None) for weight in _weights(trainable))


def _updates(weight: Any) -> int:
    """torch counts the changes made in place, and the first is the initialiser's."""
    return 0 if weight.is_inference() else max(0, int(weight._version) - 1)


def _weights(trainable: object) -> list[Any]:
    if is_a(trainable, _MODEL):
        return parameters_of(trainable)
    return [weight for group in instance_dict(trainable).get("param_groups", ()) for weight in group["params"]]


def _tensors(trainable: Any) -> list[Any]:
    if is_a(trainable, _MODEL):
        built = "_modules" in instance_dict(trainable)
        return _weights(trainable) + (list(sys.modules["torch"].nn.Module.buffers(trainable)) if built else [])
    return _weights(trainable) + [tensor for _, tensor in state_of(trainable)]


def _held_by_variables(objects: Mapping[str, object], trainables: list[Any], shell: Shell) -> frozenset[int]:
    """The scan says which variables share memory with the objects, so that only those need be gone through."""
    # A variable that holds the error is about to lose its frames too.
    roots = [root for root in shell_roots(shell) if not is_a(root.value, BaseException, "types.TracebackType")]
    rows = scan([*(Root(name, one, "frame") for name, one in objects.items()), *roots])
    sharing = {one.name for row in rows if "frame" in row.origins for one in row.references if one.origin != "frame"}
    found = (
        leaf for root in roots if root.name in sharing for leaf in leaves(root.value, "", seconds=_SECONDS_FOR_EACH)
    )
    held = {id(leaf.value) for leaf in found if ".grad_fn" not in leaf.path}
    held.update(id(tensor) for trainable in trainables for tensor in _tensors(trainable))
    return frozenset(id(tensor) for one in objects.values() for tensor in _tensors(one) if id(tensor) in held)
