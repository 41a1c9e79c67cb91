"""Which adapter reads an object, and how large the object itself is."""

from collections.abc import Callable, Iterable
from types import MethodDescriptorType
from typing import Any, NamedTuple

from nbmem.errors import log
from nbmem.holders import adapters, containers, objects
from nbmem.holders.adapters.autograd import graph_node_adapter, is_graph_node
from nbmem.holders.contents import Adapter, Content, nothing
from nbmem.holders.passive import (
    MISSING,
    ancestors,
    class_attribute,
    class_flags,
    class_module,
    derives,
    full_name,
    namespace,
)
from nbmem.records import Value

_ADAPTERS = (*adapters.ADAPTERS, *objects.ADAPTERS, *containers.ADAPTERS)
_SIZED_BY_PYTHON = frozenset({"builtins", "collections", "_io"})
_HAS_GC, _GC_HEADER = 1 << 14, 16
_INSTANCE_DICT = 64  # about what a few attributes cost
_DICT_OFFSET = vars(type)["__dictoffset__"].__get__


def adapter_for(cls: type) -> Adapter:
    if class_module(cls).partition(".")[0] == "nbmem":
        return Adapter(cls, "other", nothing)
    for adapter in _ADAPTERS:
        if derives(cls, adapter.base):
            return adapter
    if is_graph_node(cls):
        return graph_node_adapter(cls)
    one_shot = class_attribute(cls, "__next__") is not MISSING
    return Adapter(cls, "iterator" if one_shot else "other", objects.read_object)


_COMMONEST = {id(cls): adapter_for(cls) for cls in (int, float, str, list, tuple, dict)}


def describe(obj: object) -> Value:
    """What can be told of the object at a glance, without running any of its code."""
    adapter = _COMMONEST.get(id(type(obj))) or adapter_for(type(obj))
    try:
        facts = adapter.facts(obj) if adapter.facts else {}
    except Exception as fault:
        # A half-built or broken object still has a kind and a type.
        log.debug("could not describe a %s: %s", full_name(type(obj)), repr(fault))
        facts = {}
    return Value(adapter.kind, full_name(type(obj)), id(obj), **facts)


class Entry(NamedTuple):
    cls: type  # held so that its id stays its own
    adapter: Adapter
    sizeof: Callable[[Any], int]
    overhead: int

    def skim(self, obj: object) -> Iterable[Content]:
        return (self.adapter.skim or self.adapter.read)(obj)

    def size(self, obj: object) -> int:
        """The object's own bytes, without its buffers or what it refers to."""
        return self.sizeof(obj) + self.overhead


class Catalog:
    """Remembers each class for the length of one walk. It goes by id, since a metaclass can define `__hash__`."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}

    def __getitem__(self, obj: object) -> Entry:
        return self._entries.get(id(type(obj))) or self._add(type(obj))

    def _add(self, cls: type) -> Entry:
        adapter = adapter_for(cls)
        overhead = _GC_HEADER if class_flags(cls) & _HAS_GC else 0
        if _DICT_OFFSET(cls) and adapter.read is objects.read_object:
            overhead += _INSTANCE_DICT
        # The buffer of a `bytes` or an array is a span, and must not count twice.
        sizeof = _header_size if adapter.kind == "bytes" else _builtin_sizeof(cls)
        entry = self._entries[id(cls)] = Entry(cls, adapter, sizeof, overhead)
        return entry


def _header_size(obj: object) -> int:
    return b"".__sizeof__()


def _builtin_sizeof(cls: type) -> Callable[[Any], int]:
    for base in ancestors(cls):
        method = namespace(base).get("__sizeof__")
        if type(method) is MethodDescriptorType and class_module(base) in _SIZED_BY_PYTHON:
            return method
    return object.__sizeof__
