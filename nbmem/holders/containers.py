"""Built-in containers, text, numbers and raw buffers."""

import array
import mmap
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from nbmem.holders.contents import Adapter, Content, Facts, Items, Link, Span, nothing
from nbmem.holders.objects import is_subclassed, read_extras
from nbmem.records.holders import Kind

_LONGEST_LITERAL = 1024
_WIDEST_INTEGER = 256  # bits


def _collection(base: Any, kind: Kind, *, subscripted: bool) -> Adapter:
    def read(container: object) -> Iterator[Content]:
        yield Items(base.__len__(container), partial(base.__iter__, container), subscripted)
        if type(container) is not base:
            yield from read_extras(container)

    return Adapter(base, kind, read, partial(_length, base))


def _length(base: Any, container: object) -> Facts:
    return {"length": base.__len__(container)}


def _read_dict(mapping: dict[Any, Any]) -> Iterator[Content]:
    if dict.__contains__(mapping, "__builtins__") or dict.__contains__(mapping, "__loader__"):
        return  # the globals of a module or of the notebook
    yield Items(dict.__len__(mapping), dict.values(mapping).__iter__, subscripted=True)
    yield Items(dict.__len__(mapping), dict.keys(mapping).__iter__)
    if type(mapping) is not dict:
        yield from read_extras(mapping)


def _buffer_span(buffer: Any, size: int, place: str = "host") -> Span:
    """Only an array library can share a buffer by address, and they all bring numpy, which can tell the address."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not size or is_subclassed(buffer):
        return Span(place, None, size, "objects")
    return Span(place, numpy.frombuffer(buffer, "u1").__array_interface__["data"][0], size, "objects")


def _bytes(base: Any) -> Adapter:
    def size(buffer: Any) -> int:
        width: int = array.array.itemsize.__get__(buffer) if base is array.array else 1
        return int(base.__len__(buffer)) * width

    def facts(buffer: object) -> Facts:
        return {"length": base.__len__(buffer), "bytes": size(buffer), "place": "host"}

    return Adapter(base, "bytes", lambda buffer: [_buffer_span(buffer, size(buffer))], facts)


def mapping_facts(mapping: mmap.mmap) -> Facts:
    """The size and place of a memory map."""
    try:
        size = mmap.mmap.__len__(mapping)
    except ValueError:  # closed
        return {"bytes": 0, "place": "host"}
    try:
        mmap.mmap.size(mapping)
    except (OSError, ValueError):  # no file behind it
        return {"length": size, "bytes": size, "place": "host"}
    return {"length": size, "bytes": size, "place": "disk"}


def _read_mapping(mapping: mmap.mmap) -> Iterator[Content]:
    facts = mapping_facts(mapping)
    yield _buffer_span(mapping, facts["bytes"], facts["place"])


def _read_view(view: memoryview) -> Iterator[Content]:
    try:
        yield Link("obj", view.obj)
    except ValueError:  # released
        return


def _text_facts(text: str) -> Facts:
    length = str.__len__(text)
    return {"length": length, "literal": str.__str__(text) if length <= _LONGEST_LITERAL else None}


def _integer_facts(number: int) -> Facts:
    if type(number) is bool:
        return {"literal": number}
    return {"literal": int.__int__(number)} if int.bit_length(number) <= _WIDEST_INTEGER else {}


ADAPTERS = (
    _collection(list, "list", subscripted=True),
    _collection(tuple, "tuple", subscripted=True),
    _collection(deque, "list", subscripted=True),
    _collection(set, "set", subscripted=False),
    _collection(frozenset, "set", subscripted=False),
    Adapter(dict, "dict", _read_dict, partial(_length, dict)),
    Adapter(range, "other", nothing, partial(_length, range)),
    Adapter(str, "text", nothing, _text_facts),
    Adapter(int, "number", nothing, _integer_facts),
    Adapter(float, "number", nothing, lambda number: {"literal": float.__float__(number)}),
    Adapter(complex, "number", nothing),
    Adapter(type(None), "none", nothing),
    _bytes(bytes),
    _bytes(bytearray),
    _bytes(array.array),
    Adapter(mmap.mmap, "bytes", _read_mapping, mapping_facts),
    Adapter(memoryview, "bytes", _read_view),
)
