"""Whether every user of a torch storage is known, and can follow it to another place.

Callers switch `__torch_function__` off, so that no subclass's code runs.
"""

import ctypes
import sys
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any

from nbmem.holders.adapters.torch_internals import is_resizable, storage_users, tensor_references
from nbmem.holders.passive import class_attribute, is_a
from nbmem.offload.allocations import TensorBlock, address_of, is_device, owner_of, size_of
from nbmem.offload.heap_search import held_instances

_BUFFERS = {
    "numpy.ndarray": "a numpy array",
    "cupy.ndarray": "a CuPy array",
    "builtins.bytearray": "a bytearray",
    "mmap.mmap": "a memory map",
}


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


def vet_tensors(blocks: Sequence[TensorBlock], stores: Sequence[object], deadline: float) -> None:
    """Add the views that other objects hold to each block, and note what stands in its way."""
    if doubtful := [block for block in blocks if _has_unknown_users(block) or _may_be_borrowed(block)]:
        _search_the_process(doubtful, stores, deadline)
    for block in blocks:
        block.note_obstacle(_obstacle(block))


def _has_unknown_users(block: TensorBlock) -> bool:
    return storage_users(block.storage) > len(block.tensors)


def _may_be_borrowed(block: TensorBlock) -> bool:
    """torch fixes the size of a storage that it has ever shared with numpy. CuPy leaves no such trace."""
    return "cupy" in sys.modules if is_device(block.place) else not is_resizable(block.storage)


def _search_the_process(blocks: Sequence[TensorBlock], stores: Sequence[object], deadline: float) -> None:
    if (found := held_instances(("torch.Tensor", *_BUFFERS), stores, deadline)) is None:
        for block in blocks:
            block.unchecked = True
        return
    by_storage = {block.storage._cdata: block for block in blocks}
    by_address = sorted(blocks, key=lambda block: block.address)
    starts, ends = [block.address for block in by_address], [block.address + block.size for block in by_address]
    for one in found:
        if not is_a(one, "torch.Tensor"):
            start, size = _extent(one)
            for block in by_address[bisect_right(ends, start) : bisect_left(starts, start + size)]:
                if not (block.record and is_a(one, "mmap.mmap")):  # its own spill file
                    what = next(words for kind, words in _BUFFERS.items() if is_a(one, kind))
                    block.note_obstacle(f"shares its memory with {what}, which could not follow it")
        elif (storage := storage_of(one)) is not None and storage._cdata in by_storage:
            views = {id(tensor): tensor for tensor in (one, one._base) if tensor is not None}
            by_storage[storage._cdata].tensors.update(views)


def _extent(buffer: Any) -> tuple[int, int]:
    """The address and size of the memory that it keeps alive."""
    if is_a(buffer, "numpy.ndarray"):
        return address_of(owner := owner_of(buffer)), size_of(owner)
    if is_a(buffer, "cupy.ndarray"):
        return buffer.data.ptr, buffer.nbytes
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer)
    except (TypeError, ValueError):  # read-only, empty or closed, so no write can be missed
        return 0, 0


def _obstacle(block: TensorBlock) -> str:
    torch, storage = sys.modules["torch"], block.storage
    if any(map(_has_graph, block.tensors.values())):
        return "is part of an autograd graph, or has a view that is; `detach()` that first"
    if _is_saved(block):
        return "is held inside torch, as by a live autograd graph; run the backward pass, or delete the loss"
    if _has_unknown_users(block):
        return "is also held by a live autograd graph or by another library, which could not follow it"
    if is_device(block.place):
        return "" if is_resizable(storage) else "lies in another library's memory"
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
    return any(
        tensor_references(tensor) > 1 + views[key] + (key in block.gradients) + tensor.requires_grad
        for key, tensor in tensors.items()
    )
