"""pandas frames, series and indexes. Their data is in numpy and Arrow arrays, which the walk goes on to find."""

from collections.abc import Iterator
from typing import Any

from nbmem.holders.contents import Adapter, Content, Facts, Role
from nbmem.holders.objects import read_object
from nbmem.holders.passive import class_module, instance_dict


def _read(obj: object) -> Iterator[Content]:
    return read_object(obj, Role.TABLE)


def _array_facts(array: Any) -> tuple[str | None, int | None]:
    """The dtype and size. An extension array from elsewhere is the user's code, and is not asked."""
    trusted = class_module(type(array)).partition(".")[0] in ("numpy", "pandas")
    return (str(array.dtype), int(array.nbytes)) if trusted else (None, None)


def _facts(obj: object) -> Facts:
    manager = instance_dict(obj)["_mgr"]
    blocks = [_array_facts(block.values) for block in manager.blocks]
    dtypes, sizes = {dtype for dtype, _ in blocks}, [size for _, size in blocks if size is not None]
    return {
        "shape": tuple(len(axis) for axis in reversed(manager.axes)),
        "dtype": dtypes.pop() if len(dtypes) == 1 else None,
        "bytes": sum(sizes) if len(sizes) == len(blocks) else None,
        "place": "host",
    }


ADAPTERS = (
    Adapter("pandas.DataFrame", "table", _read, _facts),
    Adapter("pandas.Series", "column", _read, _facts),
    Adapter("pandas.Index", "other", _read),
)
