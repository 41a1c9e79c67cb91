"""Who holds which bytes, found without running the user's code, copying data or changing anything."""

from nbmem.holders.catalog import describe
from nbmem.holders.graph import Root
from nbmem.holders.inventory import UNNAMED, Leaf, Leaves, leaves
from nbmem.holders.scanning import scan

__all__ = ["UNNAMED", "Leaf", "Leaves", "Root", "describe", "leaves", "scan"]
