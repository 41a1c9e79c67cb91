"""What could be moved out of the way, and what could not. Nothing here changes an object."""

from nbmem.diagnose.movable.blocks import ArrayBlock, Block, TensorBlock
from nbmem.diagnose.movable.destinations import Destinations
from nbmem.diagnose.movable.survey import Selection, Survey

__all__ = ["ArrayBlock", "Block", "Destinations", "Selection", "Survey", "TensorBlock"]
