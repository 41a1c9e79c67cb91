"""Turns on expandable segments in the running kernel."""

from collections.abc import Iterator

from nbmem.diagnose.causes.fragmentation import SETTING
from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Fix
from nbmem.repair.actions.allocators import ExpandableSegments
from nbmem.source.names import bound_names


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix]:
    rebound = bound_names(*scene.program.rest[:1])
    # Tensors that stay alive keep their segments.
    staying = sum(row.bytes for row in scene.held if not row.hidden and rebound.isdisjoint(row.variables))
    gaps, device = facts.cache_gaps, scene.failure.stated or scene.device
    if facts.can_expand_segments and device and staying < 0.9 * ((device.reserved or 0) - gaps):
        action = ExpandableSegments("Empty torch's cache and turn on expandable segments")
        yield Fix("Turn on expandable segments", "same-results", frees=gaps, actions=(action,), lasting_code=SETTING)
