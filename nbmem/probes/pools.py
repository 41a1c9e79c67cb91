"""The GPU memory pools of JAX, TensorFlow and CuPy, read only once the library has started them itself."""

import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class DevicePool(NamedTuple):
    library: str
    device: str
    in_use: int
    reserved: int | None  # TensorFlow does not tell


def read() -> list[DevicePool]:
    pools: list[DevicePool] = []
    for module, reader in (("jax", _jax), ("tensorflow", _tensorflow), ("cupy", _cupy)):
        if module in sys.modules:
            with suppress(Exception):
                pools.extend(reader())
    return pools


def _jax() -> Iterator[DevicePool]:
    for backend in list(sys.modules["jax._src.xla_bridge"]._backends.values()):
        for device in backend.local_devices() if backend.platform == "gpu" else ():
            if (stats := device.memory_stats()) and stats.get("peak_bytes_in_use"):
                yield DevicePool(
                    "JAX", f"cuda:{device.local_hardware_id}", stats["bytes_in_use"], stats.get("pool_bytes")
                )


def _tensorflow() -> Iterator[DevicePool]:
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    if context is not None and context._context_handle is not None:
        for index in range(context.num_gpus()):
            if (info := context.get_memory_info(f"GPU:{index}"))["peak"]:
                yield DevicePool("TensorFlow", f"cuda:{index}", info["current"], None)


def _cupy() -> Iterator[DevicePool]:
    cupy = sys.modules["cupy"]
    pool = cupy.get_default_memory_pool()
    # Any question to the pool starts CUDA, so first look whether it has made its pools for the devices.
    is_started = any(isinstance(member, tuple | dict) and member for member in gc.get_referents(pool))
    if is_started and (reserved := pool.total_bytes()):
        yield DevicePool("CuPy", f"cuda:{cupy.cuda.runtime.getDevice()}", pool.used_bytes(), reserved)
