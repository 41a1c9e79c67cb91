"""Moves objects out of the way, GPU to CPU and host to disk, and back."""

from nbmem.repair.moving.mover import Mover

__all__ = ["Mover"]
