"""Have glibc give each large array a mapping of its own, which goes back to the system when the array is freed.

On its heap, a small result that is kept splits the hole that a large temporary left, so a loop can grow by one
temporary with every batch, however small the batches are.
"""

import ctypes
from contextlib import suppress

from nbmem.probes.heap import LARGEST_ON_HEAP
from nbmem.repair.context import ActionContext, Undo

_M_MMAP_THRESHOLD = -3


def apply(context: ActionContext, least: int) -> Undo:
    _set_threshold(least)
    return lambda: _set_threshold(LARGEST_ON_HEAP)  # where glibc's own, moving threshold ends up


def _set_threshold(size: int) -> None:
    with suppress(OSError, AttributeError):  # other C libraries have no such setting, and no need of it
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, size)
