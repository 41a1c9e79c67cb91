"""Moves or deletes the old value of a name that the cell is about to assign."""

from collections.abc import Iterator

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Advice, Fix
from nbmem.repair.fixes.idle_objects import make_way


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix | Advice]:
    groups, frame = facts.unused_of("replaced"), scene.program.top_frame
    if frame and frame.is_in_loop and any(row.made_in == scene.cell.count for row in scene.held[:1]):
        # The next step would fail again.
        yield Advice("Let go of it at the end of each step.", f"del {groups[0].names[0]}")
    else:
        yield from make_way(scene, groups)
