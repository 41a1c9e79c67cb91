"""What newer versions of torch tell through an interface, and older ones keep in a field of a C++ object.

A field is read only where the interface is missing. Those versions are all released, so their layouts cannot change.
"""

import ctypes
import sys
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def storage_users(storage: Any) -> int:
    """How many tensors lie in it. Without CUDA, torch counts them for Python from 2.8 on."""
    count = getattr(sys.modules["torch"]._C, "_storage_Use_Count", _references)
    return int(count(storage._cdata)) - 1  # less `storage` itself


def tensor_references(tensor: Any) -> int:
    """`_use_count` is new in 2.4."""
    count = getattr(sys.modules["torch"].Tensor, "_use_count", None)
    return int(count(tensor)) if count else _references(tensor._cdata)


def is_resizable(storage: Any) -> bool:
    """False for memory that torch borrowed, or ever lent to numpy. `resizable` is new in 2.3."""
    return bool(storage.resizable()) if hasattr(storage, "resizable") else _resizable_flag(storage)


def packed(slot: Any) -> list[object]:
    """A `SavedTensor` as it was packed. Unpacking would run the user's hooks, or recompute a checkpoint.

    Before 2.10, what a hook has packed is out of reach.
    """
    found = (slot.data, slot.unpack_hook) if hasattr(type(slot), "unpack_hook") else (_unhooked_tensor(slot),)
    return [held for held in found if held is not None]


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _references(address: int) -> int:
    """Tensors and storages begin with a table of methods, and then their count of references."""
    return ctypes.c_uint32.from_address(address + _WORD).value


def _resizable_flag(storage: Any) -> bool:
    """The counts take one word or two. Then come four for the data, one for its size, and a flag before this one."""
    data = storage._cdata + 2 * _WORD
    if _word(data) != storage.data_ptr():
        data += _WORD
    return ctypes.c_bool.from_address(data + 5 * _WORD + 1).value


def _unhooked_tensor(slot: Any) -> object:
    """pybind11 keeps the address of the C++ object first, and that keeps the address of the tensor first."""
    tensor = _word(_word(id(slot) + object.__basicsize__))
    if not _references(tensor):  # torch's undefined tensor: this one was never set, was freed, or went to a hook
        return None
    return sys.modules["torch"]._C._wrap_tensor_impl(_new_capsule(tensor, None, None))
