from collections.abc import Callable
from typing import Literal

def hook_python(get_allocator: int, set_allocator: int, domain: int, is_on: bool, /) -> None:
    """The first two are the addresses of `PyMem_GetAllocator` and `PyMem_SetAllocator`."""

def hook_numpy(array_api: object, is_on: bool, /) -> None: ...
def hook_torch(is_on: bool, /) -> None: ...
def set_check(
    check: Callable[[int, bool], Literal[False] | Callable[[int], None] | None] | None,
    python_threshold: int = ...,
    array_threshold: int = ...,
    /,
) -> None: ...
def has_own_mapping(address: int, size: int, /) -> bool:
    """Whether `free` will unmap the pages of this new block, and not use them again."""

def map_file(address: int, size: int, descriptor: int, is_shared: bool, /) -> None:
    """Put the file in the place of these pages."""

def absent_bytes(address: int, size: int, /) -> int:
    """How much of the range is not in memory; 0 once any of it is unmapped."""
