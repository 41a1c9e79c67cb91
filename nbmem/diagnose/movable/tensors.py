"""Whether every user of a torch storage is known, and can follow it to another place.

Callers switch `__torch_function__` off, so that no subclass's code runs.
"""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

from nbmem.diagnose.movable.blocks import TensorBlock, address_of, is_device
from nbmem.diagnose.movable.heap import held_instances
from nbmem.holders.passive import class_attribute, is_a


def storage_of(tensor: Any) -> Any:
    """None for a tensor that is more than a shape laid over one storage: sparse, quantized, nested or a wrapper."""
    torch = sys.modules["torch"]
    wraps = class_attribute(type(tensor), "__torch_dispatch__") is not class_attribute(
        torch.Tensor, "__torch_dispatch__"
    )
    if wraps or tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        return None
    try:
        storage = torch.Tensor.untyped_storage(tensor)
        storage.data_ptr()
    except RuntimeError:  # a tensor of a function transform, or of a compiler's backend
        return None
    return storage


def vet_tensors(blocks: Sequence[TensorBlock], deadline: float) -> None:
    """Add the views that other objects hold to each block, and note what stands in its way."""
    if doubtful := [block for block in blocks if _has_unknown_users(block) or _may_be_borrowed(block)]:
        _search_the_process(doubtful, deadline)
    for block in blocks:
        block.obstruct(_obstacle(block))


def _has_unknown_users(block: TensorBlock) -> bool:
    users: int = sys.modules["torch"]._C._storage_Use_Count(block.storage._cdata) - 1  # less `block.storage`
    return users > len(block.tensors)


def _may_be_borrowed(block: TensorBlock) -> bool:
    """torch fixes the size of a storage that it has ever shared with numpy. CuPy leaves no such trace."""
    return "cupy" in sys.modules if is_device(block.place) else not block.storage.resizable()


def _search_the_process(blocks: Sequence[TensorBlock], deadline: float) -> None:
    found = held_instances(("torch.Tensor", "numpy.ndarray", "cupy.ndarray"), deadline)
    by_storage = {block.storage._cdata: block for block in blocks}
    borrowed: dict[str, list[int]] = {"numpy": [], "CuPy": []}
    for one in found or ():
        if is_a(one, "numpy.ndarray"):
            borrowed["numpy"].append(address_of(one))
        elif is_a(one, "cupy.ndarray"):
            borrowed["CuPy"].append(one.data.ptr)
        elif (storage := storage_of(one)) is not None and (block := by_storage.get(storage._cdata)):
            block.tensors.update({id(tensor): tensor for tensor in (one, one._base) if tensor is not None})
    for library, addresses in borrowed.items():
        addresses.sort()
        for block in blocks:
            if found is None:
                block.obstruct("may share its memory, and there was not the time or memory to find out with what")
            elif bisect_left(addresses, block.address) < bisect_left(addresses, block.address + block.size):
                block.obstruct(f"shares its memory with a {library} array, which could not follow it")


def _obstacle(block: TensorBlock) -> str:
    torch, storage = sys.modules["torch"], block.storage
    if any(map(_has_graph, block.tensors.values())):
        return "is part of an autograd graph, or has a view that is; `detach()` that first"
    if _is_saved(block):
        return "is held by a live autograd graph; run the backward pass, or delete the loss that keeps the graph"
    if _has_unknown_users(block):
        return "is also held by a live autograd graph or by another library, which could not follow it"
    if is_device(block.place):
        return "" if storage.resizable() else "lies in another library's memory"
    if storage.is_shared():
        return "lies in memory that is shared with other processes"
    if torch.cuda.is_initialized() and torch.Tensor.is_pinned(next(iter(block.tensors.values()))):
        return "is pinned, and torch would keep its memory"
    return ""


def _has_graph(tensor: Any) -> bool:
    try:
        return tensor.grad_fn is not None
    except RuntimeError:  # a view whose base was since changed in a way that autograd forbids
        return False


def _is_saved(block: TensorBlock) -> bool:
    """Whether torch holds one of the tensors for more than a view, a gradient or the node that sums gradients."""
    tensors = block.tensors
    views = Counter(id(tensor._base) for tensor in tensors.values())
    return hasattr(sys.modules["torch"].Tensor, "_use_count") and any(
        tensor._use_count() > 1 + views[key] + (key in block.gradients) + tensor.requires_grad
        for key, tensor in tensors.items()
    )
