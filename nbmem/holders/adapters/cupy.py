"""CuPy arrays. None of these attributes calls CUDA."""

import sys
from collections.abc import Iterator
from functools import partial

from nbmem.holders.contents import Adapter, Facts, Span, field


def _read(array: object) -> Iterator[Span]:
    pointer = field(sys.modules["cupy"].ndarray, "data", array)
    if pointer.mem.size:
        yield Span(
            f"cuda:{pointer.device_id}", pointer.mem.ptr, pointer.mem.size, users=sys.getrefcount(pointer.mem) - 1
        )


def _facts(array: object) -> Facts:
    get = partial(field, sys.modules["cupy"].ndarray, obj=array)
    place = f"cuda:{get('data').device_id}"
    return {"shape": get("shape"), "dtype": str(get("dtype")), "bytes": get("nbytes"), "place": place}


ADAPTERS = (Adapter("cupy.ndarray", "device-array", _read, _facts),)
