"""Stops a cell before the kernel is killed for memory, and explains the deaths that it could not prevent."""

from nbmem.guard.guard import Guard
from nbmem.guard.stops import MemoryStop, Stop, margin

__all__ = ["Guard", "MemoryStop", "Stop", "margin"]
