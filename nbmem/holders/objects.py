"""Plain objects, and the interpreter's own: functions, generators, frames, files."""

import gc
import os
import pathlib
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from nbmem.holders.contents import Adapter, Content, Facts, Link, Role, nothing
from nbmem.holders.passive import (
    MISSING,
    ancestors,
    attribute,
    class_flags,
    class_module,
    instance_dict,
    is_a,
    namespace,
)

_MOST_ATTRIBUTES = 256  # beyond this, `__dict__` is a container like any other
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def attributes(obj: object, role: Role | None = None, roles: Mapping[str, Role] | None = None) -> Iterator[Link]:
    """The instance dict's entries. `roles` gives some of them a role of their own."""
    own = instance_dict(obj)
    if len(own) > _MOST_ATTRIBUTES:
        yield Link("__dict__", own, role)
        return
    for name, value in own.copy().items():
        if type(name) is str:
            yield Link(name, value, roles.get(name, role) if roles else role)


def read_object(obj: object, role: Role | None = None) -> Iterator[Link]:
    """Attributes and slots by name, then whatever else the garbage collector knows it to hold.

    That covers frames and generators too. Their `f_locals` would leave a snapshot, which keeps variables alive.
    """
    named = {id(instance_dict(obj)), id(type(obj))}
    for link in (*attributes(obj, role), *slots(obj, role)):
        named.add(id(link.value))
        yield link
    yield from (Link(None, value, role) for value in gc.get_referents(obj) if id(value) not in named)


def read_extras(obj: object) -> Iterator[Link]:
    """What a subclass of a container or an array adds to it."""
    if is_subclassed(obj):
        yield from attributes(obj)
        yield from slots(obj, None)


def is_subclassed(obj: object) -> bool:
    """Whether the object's class was written in Python, and so may override anything."""
    return class_flags(type(obj)) & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE


def slots(obj: object, role: Role | None = None) -> Iterator[Link]:
    for cls in ancestors(type(obj)):
        if "__slots__" in namespace(cls):
            for name, descriptor in list(namespace(cls).items()):
                if type(descriptor) is types.MemberDescriptorType:
                    with suppress(AttributeError):
                        yield Link(name, descriptor.__get__(obj), role)


def _read_function(function: types.FunctionType) -> Iterator[Content]:
    for name in ("__closure__", "__defaults__", "__kwdefaults__"):
        yield Link(None, getattr(function, name))
    yield from attributes(function)


def _read_method(method: types.MethodType) -> Iterator[Content]:
    yield Link("__self__", method.__self__)
    yield Link("__func__", method.__func__)


def _file_facts(file: Any) -> Facts:
    """The path, from the file itself or from the innermost one that it wraps."""
    for _ in range(5):
        name = instance_dict(file).get("name")
        if type(name) is str or is_a(name, pathlib.PurePath):
            return {"literal": name} if type(name) is str else _path_facts(name)
        inner = (attribute(file, name) for name in ("buffer", "raw", "_fp", "fileobj", "file"))
        file = next((found for found in inner if found is not MISSING), None)
    return {}


def _path_facts(path: Any) -> Facts:
    return {"literal": os.fspath(path)} if class_module(type(path)).startswith("pathlib") else {}


def _module_facts(module: object) -> Facts:
    name = instance_dict(module).get("__name__")
    return {"literal": name} if type(name) is str else {}


# A walk that entered these would go on to everything in the process.
_INFRASTRUCTURE = (
    types.CodeType,
    "IPython.core.interactiveshell.InteractiveShell",
    "IPython.core.displayhook.DisplayHook",
    "ipykernel.kernelbase.Kernel",
    "ipykernel.iostream.OutStream",
    "comm.base_comm.BaseComm",
    "asyncio.AbstractEventLoop",
    "contextvars.Context",
    "logging.Logger",
)

ADAPTERS = (
    Adapter(type, "class", nothing),
    Adapter(types.ModuleType, "module", nothing, _module_facts),
    *(Adapter(base, "other", nothing) for base in _INFRASTRUCTURE),
    Adapter(types.FunctionType, "function", _read_function),
    Adapter(types.MethodType, "function", _read_method),
    Adapter(types.BuiltinFunctionType, "function", read_object),
    Adapter("functools.partial", "function", read_object),
    Adapter(types.AsyncGeneratorType, "iterator", read_object),
    Adapter("io.BytesIO", "file", attributes),  # its own size already includes its buffer
    Adapter("_io._IOBase", "file", read_object, _file_facts),
    Adapter("tempfile._TemporaryFileWrapper", "file", read_object, _file_facts),
    Adapter(pathlib.PurePath, "path", nothing, _path_facts),
)
