"""JAX arrays, shard by shard."""

from collections.abc import Iterator
from typing import Any

from nbmem.holders.contents import Adapter, Content, Facts, Link, Span


def _place(shard: Any) -> str:
    (device,) = shard.sharding.device_set
    if device.platform == "cpu":
        return "host"
    return f"{'cuda' if device.platform == 'gpu' else device.platform}:{device.local_hardware_id or 0}"


def _read(array: Any) -> Iterator[Content]:
    if array.is_deleted():
        return
    for shard in array._arrays:
        # Asking for the address of a result that is still being computed would wait for it.
        yield Span(_place(shard), shard.unsafe_buffer_pointer() if shard.is_ready() else None, shard.nbytes)
    yield Link(None, array._npy_value)  # the host copy that printing or converting leaves behind


def _facts(array: Any) -> Facts:
    facts = {"shape": tuple(array.shape), "dtype": str(array.dtype)}
    return facts | ({"bytes": 0} if array.is_deleted() else {"bytes": array.nbytes, "place": _place(array._arrays[0])})


ADAPTERS = (Adapter("jax._src.array.ArrayImpl", "device-array", _read, _facts),)
