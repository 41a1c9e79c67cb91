"""torch tensors and storages, modules and optimizers."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from nbmem.holders.adapters.torch_internals import storage_users
from nbmem.holders.contents import Adapter, Content, Facts, Link, Role, Span, field
from nbmem.holders.objects import attributes, read_object
from nbmem.holders.passive import instance_dict, is_a

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}
_REGISTRIES = {"_parameters": Role.WEIGHT, "_buffers": Role.WEIGHT, "_modules": None}


def place_of(device: Any) -> str:
    return "host" if device.type == "cpu" else f"{device.type}:{device.index or 0}"


def _dense_parts(tensor: Any) -> list[Any]:
    """The tensors whose storages hold this one's elements."""
    torch = sys.modules["torch"]
    layout = field(torch.Tensor, "layout", tensor)
    if layout is torch.strided:
        return [tensor]
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        return [getattr(torch.Tensor, part)(tensor) for part in _SPARSE_PARTS.get(str(layout), ())]


def storage_spans(storage: Any, role: Role | None = None) -> list[Span]:
    device = storage.device
    if device.type == "meta":
        return []
    try:
        address = storage.data_ptr()
    except RuntimeError:  # a wrapper subclass, whose data is in its attributes
        return []
    place = "disk" if _is_mapped(storage) else place_of(device)
    return [Span(place, address, storage.nbytes(), "other tensors", role, storage_users(storage))] if address else []


def _is_mapped(storage: Any) -> bool:
    path = getattr(storage, "filename", None) if storage.device.type == "cpu" else None
    return path is not None and not path.startswith(("/dev/shm/", "/torch_"))


def _read_tensor(tensor: Any) -> list[Content]:
    torch = sys.modules["torch"]
    get = partial(field, torch.Tensor, obj=tensor)
    found: list[Content] = list(attributes(tensor))
    with torch._C.DisableTorchFunction():
        node = _graph_of(tensor)
        role = Role.WEIGHT if is_a(tensor, torch.nn.Parameter) else None if node is None else Role.COMPUTED
        for part in _dense_parts(tensor):
            found += storage_spans(torch.Tensor.untyped_storage(part), role)
        if node is not None:
            found.append(Link("grad_fn", node, Role.SAVED))
        if (get("is_leaf") or get("retains_grad")) and (grad := get("grad")) is not None:
            found.append(Link("grad", grad, Role.GRADIENT))
        if (base := get("_base")) is not None:
            found.append(Link("_base", base))
    return found


def _graph_of(tensor: object) -> Any:
    try:
        return field(sys.modules["torch"].Tensor, "grad_fn", tensor)
    except RuntimeError:  # a view whose base was since changed in a way that autograd forbids
        return None


def _tensor_facts(tensor: Any) -> Facts:
    torch = sys.modules["torch"]
    get = partial(field, torch.Tensor, obj=tensor)
    with torch._C.DisableTorchFunction():
        device, parts = get("device"), _dense_parts(tensor)
        facts = {
            "shape": None if get("is_nested") else tuple(map(int, get("shape"))),
            "dtype": str(get("dtype")).removeprefix("torch."),
            "requires_grad": get("requires_grad"),
            "has_graph": _graph_of(tensor) is not None,
        }
        if device.type == "meta":
            return facts | {"bytes": 0}
        mapped = any(_is_mapped(torch.Tensor.untyped_storage(part)) for part in parts)
        size = sum(map(dense_size, parts))
    return facts | {"bytes": size, "place": "disk" if mapped else place_of(device)}


def dense_size(tensor: object) -> int:
    """The bytes that the elements would take if they were all stored. TypeError if it is not a tensor."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        return int(torch.Tensor.numel(tensor) * torch.Tensor.element_size(tensor))


def _read_module(module: object) -> Iterator[Content]:
    for link in attributes(module):
        if link.attribute in _REGISTRIES and is_a(link.value, dict):
            role = _REGISTRIES[link.attribute]
            yield from (Link(name, member, role) for name, member in _entries(link.value))
        else:
            yield link


def _entries(registry: Any) -> list[tuple[str, Any]]:
    return list(dict.items(registry)) if is_a(registry, dict) else []


def _module_facts(module: object) -> Facts:
    modules, seen = [module], {id(module)}
    parameters: dict[int, object] = {}
    for each in modules:
        own = instance_dict(each)
        parameters |= {id(tensor): tensor for _, tensor in _entries(own.get("_parameters")) if tensor is not None}
        for _, child in _entries(own.get("_modules")):
            if id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    facts = [_tensor_facts(tensor) for tensor in parameters.values()]
    largest = max(facts, key=lambda each: each["bytes"], default={})
    return {
        "bytes": sum(each["bytes"] for each in facts),
        "requires_grad": any(each["requires_grad"] for each in facts),
        "dtype": largest.get("dtype"),
        "place": largest.get("place"),
    }


def _read_optimizer(optimizer: object) -> Iterator[Content]:
    return attributes(optimizer, roles={"state": Role.OPTIMIZER_STATE, "param_groups": Role.WEIGHT})


ADAPTERS = (
    Adapter("torch.Tensor", "tensor", _read_tensor, _tensor_facts),
    Adapter("torch.UntypedStorage", "other", storage_spans),
    Adapter("torch.nn.Module", "model", _read_module, _module_facts),
    Adapter("torch.optim.Optimizer", "optimizer", _read_optimizer),
    Adapter("torch.utils.data.DataLoader", "loader", read_object),
)
