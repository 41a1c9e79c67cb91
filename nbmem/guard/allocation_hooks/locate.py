"""Where Python, numpy and torch keep the pointer to their allocator, so that a trampoline can take its place.

Only the allocators whose callers turn a failure into an exception are here, and never calloc: zeros cost nothing
until they are written.
"""

import ctypes
import errno
import mmap
import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

from nbmem.guard.allocation_hooks.trampoline import SizeArgument, address_of, protect
from nbmem.probes.procfs import read_file

_POINTER_SIZE = ctypes.sizeof(ctypes.c_void_p)


class FunctionPointer(Protocol):
    def get(self) -> int: ...
    def set(self, function: int) -> None: ...


class HookTarget(NamedTuple):
    find: Callable[
        [], FunctionPointer | None
    ]  # None until the library is loaded; LookupError if it is built another way
    size_argument: SizeArgument
    failure: int  # what it returns when there is no memory


class _PointerInMemory:
    def __init__(self, address: int, read_only: bool = False) -> None:
        self._address, self._read_only = address, read_only

    def get(self) -> int:
        return ctypes.c_void_p.from_address(self._address).value or 0

    def set(self, function: int) -> None:
        if self._read_only:
            protect(self._address, mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.c_void_p.from_address(self._address).value = function
        if self._read_only:
            protect(self._address, mmap.PROT_READ)


class _Functions(ctypes.Structure):
    """Python's PyMemAllocatorEx, and numpy's PyDataMemAllocator."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free"))


class _NumpyHandler(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("functions", _Functions))


class _PythonPointer:
    """The raw domain, which serves every object above 512 bytes."""

    _RAW_DOMAIN = 0

    def get(self) -> int:
        return int(self._functions().malloc)

    def set(self, function: int) -> None:
        functions = self._functions()
        functions.malloc = function
        ctypes.pythonapi.PyMem_SetAllocator(self._RAW_DOMAIN, ctypes.byref(functions))

    def _functions(self) -> _Functions:
        functions = _Functions()
        ctypes.pythonapi.PyMem_GetAllocator(self._RAW_DOMAIN, ctypes.byref(functions))
        return functions


def _find_numpy() -> FunctionPointer | None:
    """The default handler itself, since a handler of our own would apply to one thread's context only."""
    module = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get("numpy.core._multiarray_umath")
    if (capsule := getattr(module, "_ARRAY_API", None)) is None:
        return None
    feature_version, default_handler, numpy_1_22 = 211, 306, 0x0F  # fixed by numpy's C API
    api = ctypes.cast(_open_capsule(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(api[feature_version])() < numpy_1_22:
        raise LookupError("this numpy has no allocator handlers")
    address = _open_capsule(ctypes.py_object.from_address(api[default_handler]).value, b"mem_handler")
    if _NumpyHandler.from_address(address).version != 1:
        raise LookupError("numpy's allocator handler has an unknown layout")
    return _pointer_at(address + _NumpyHandler.functions.offset + _Functions.malloc.offset)


def _find_torch() -> FunctionPointer | None:
    """libc10's entry for posix_memalign in its table of imported functions, which serves CPU tensors alone."""
    if "torch._C" not in sys.modules:
        return None
    wanted = address_of(ctypes.CDLL(None).posix_memalign).to_bytes(_POINTER_SIZE, sys.byteorder)
    found = []
    for mapping in _mappings():
        if mapping.path.endswith(b"/libc10.so") and mapping.permissions.startswith(b"r"):
            image = ctypes.string_at(mapping.start, mapping.end - mapping.start)
            found += [mapping.start + image.find(wanted)] * image.count(wanted)
    if len(found) != 1 or found[0] % _POINTER_SIZE:
        raise LookupError("this torch does not allocate with posix_memalign")
    return _pointer_at(found[0])


class _Mapping(NamedTuple):
    start: int
    end: int
    permissions: bytes
    path: bytes


def _mappings() -> list[_Mapping]:
    mappings = []
    for line in read_file("/proc/self/maps").splitlines()[1:]:
        span, permissions, *_, path = line.split()
        start, end = span.split(b"-")
        mappings.append(_Mapping(int(start, 16), int(end, 16), permissions, path))
    return mappings


def _pointer_at(address: int) -> _PointerInMemory:
    for mapping in _mappings():
        if mapping.start <= address < mapping.end and b"x" not in mapping.permissions:
            return _PointerInMemory(address, read_only=b"w" not in mapping.permissions)
    raise LookupError("the allocator's pointer is not in a page of data")


def _open_capsule(capsule: object, name: bytes | None) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


HOOK_TARGETS = {
    "python": HookTarget(_PythonPointer, size_argument=1, failure=0),
    "numpy": HookTarget(_find_numpy, size_argument=1, failure=0),
    "torch": HookTarget(_find_torch, size_argument=2, failure=errno.ENOMEM),
}
