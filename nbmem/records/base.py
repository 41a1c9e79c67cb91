"""What all records share: a JSON form, and a way to display themselves without importing the views."""

import dataclasses
from collections.abc import Mapping
from functools import singledispatch
from itertools import repeat
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    def to_dict(self) -> dict[str, Any]:
        """The record as dicts, lists and scalars, ready for `json.dumps`."""
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return render(self)


def _plain(value: object) -> object:
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value


def from_plain(kind: Any, value: Any) -> Any:
    """The record, named tuple or scalar of this type that `to_dict` turned into `value`. Unknown keys are ignored."""
    inner = [one for one in get_args(kind) if one is not NoneType]
    if isinstance(value, dict | list) and get_origin(kind) in (Union, UnionType):
        return from_plain(inner[0], value)
    if isinstance(value, list):
        return tuple(map(from_plain, repeat(inner[0]) if inner[-1] is Ellipsis else inner, value))
    if isinstance(value, dict):
        return kind(**{key: from_plain(hint, value[key]) for key, hint in get_type_hints(kind).items() if key in value})
    return value


@singledispatch
def render(record: Record) -> dict[str, str]:
    """A record's MIME bundle. `nbmem.views` registers the implementations."""
    return {"text/plain": repr(record)}


@singledispatch
def draw(record: Record) -> Any:
    """A record's matplotlib figure. `nbmem.views` registers the implementations."""
    raise TypeError(f"a {type(record).__name__} has no plot")
