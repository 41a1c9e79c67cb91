"""Moves or deletes the old value of a name that the cell is about to assign."""

from collections.abc import Iterator

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Advice, Fix
from nbmem.repair.fixes.idle_objects import make_way


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix | Advice]:
    return make_way(scene, facts.unused_of("replaced"))
