"""The rows of a live batch, which may be an array, a list, or a tuple or dict of those."""

from collections import UserDict
from itertools import islice
from typing import Any, Literal

from nbmem.holders.catalog import describe
from nbmem.holders.children import items_of
from nbmem.holders.passive import is_a

Form = Literal["array", "dict", "sequence"]

_MOST_FIELDS = 32


def layout(batch: Any) -> tuple[Form, int] | None:
    """How a batch is put together, and its leading size. None unless all its fields have the same one."""
    if (count := _length(batch)) is not None and not _has_fields(batch):
        return "array", count
    counts = {_length(field) for field in _fields(batch)} if _has_fields(batch) else set()
    if len(counts) != 1 or (count := counts.pop()) is None:
        return None
    return "dict" if is_a(batch, dict, UserDict) else "sequence", count


def leading_size(batch: Any) -> int | None:
    """That of the first array in a batch, whatever else it holds."""
    if is_a(batch, "torch.Tensor", "numpy.ndarray"):
        return _length(batch)
    return next(filter(None, map(leading_size, _fields(batch))), None)


def take(batch: Any, part: slice, rows: int) -> Any:
    """Some of a batch's `rows` rows, in the same form. Fields of another length stay whole."""
    if is_a(batch, dict, UserDict):
        return {key: take(field, part, rows) for key, field in batch.items()}
    if _has_fields(batch):
        fields = [take(field, part, rows) for field in batch]
        return type(batch)(*fields) if hasattr(batch, "_fields") else type(batch)(fields)
    return batch[part] if _length(batch) == rows else batch


def _length(value: Any) -> int | None:
    if is_a(value, "torch.Tensor", "numpy.ndarray"):
        return next(iter(describe(value).shape or ()), None)
    return len(value) if type(value) in (list, tuple, range) else None


def _fields(batch: Any) -> list[Any]:
    return [field for _, field in islice(items_of(batch), _MOST_FIELDS + 1)]


def _has_fields(batch: Any) -> bool:
    """A short list of arrays is taken for inputs and labels, and any other list for a list of rows."""
    if is_a(batch, dict, UserDict):
        return True
    if not is_a(batch, list, tuple) or len(batch) > _MOST_FIELDS:
        return False
    return any(is_a(field, "torch.Tensor", "numpy.ndarray", dict, UserDict) for field in batch)
