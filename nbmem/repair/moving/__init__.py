"""Moves objects out of the way, GPU to CPU and host to disk, and back."""

from nbmem.repair.moving.mover import Mover
from nbmem.repair.moving.porter import Progress

__all__ = ["Mover", "Progress"]
