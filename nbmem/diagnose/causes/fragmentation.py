"""torch has enough memory reserved, but in pieces that are each too small.

**Evidence.** By torch's own figures at the failure, the memory that it had reserved and could not use was at least as
large as the request. (Its message suggests expandable segments whatever the cause, so that alone counts for nothing.)

**Fix.** Release the failed run's tensors, empty the cache and turn on expandable segments, with no restart. Tensors
that are still alive stay where they are, so if variables hold nearly all of them the setting needs a restart instead.
"""

import sys
from dataclasses import dataclass

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.probes.torch_settings import allocator_settings
from nbmem.records import Action, Advice, Finding, Fix, Strength
from nbmem.source.names import bound_names
from nbmem.units import format_bytes

_SETTING = (
    'import os\nos.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"  # before torch first uses the GPU'
)


@dataclass(frozen=True)
class Allocator:
    can_switch: bool


def collect(live: Live) -> Allocator | None:
    if not live.evidence.place.startswith("cuda"):
        return None
    already_on = allocator_settings().get("expandable_segments") == "True"
    return Allocator(can_switch=sys.platform == "linux" and not already_on)


def judge(evidence: Evidence) -> Finding | None:
    stated, requested, allocator = evidence.failure.stated, evidence.failure.requested, evidence.fact(Allocator)
    if not (stated and requested and allocator and allocator.can_switch) or stated.cache < requested:
        return None
    rebound = bound_names(evidence.site.statement) if evidence.site else set()
    staying = sum(row.bytes for row in evidence.held if not row.hidden and not rebound.intersection(row.roots))
    can_help = staying < 0.9 * (stated.allocated or 0)
    fix = Fix(
        "Turn on expandable segments",
        "same-results",
        frees=stated.cache,
        actions=(Action("expandable_segments", "Empty torch's cache and turn on expandable segments"),),
        lasting_code=_SETTING,
    )
    function = evidence.nearest.function if evidence.nearest else "<module>"
    return Finding(
        "fragmentation",
        f"torch has {format_bytes(stated.cache)} reserved and unused, more than the {format_bytes(requested)} it "
        "needed, but in gaps between live tensors that are each too small.",
        culprits=() if function.startswith("<") else (function,),
        fixes=(fix,) if can_help else (),
        advice=() if can_help else (Advice("Restart the kernel with expandable segments on.", _SETTING),),
        # A small request finds some slack in any full cache; that is not why the card is full.
        strength=Strength.CERTAIN if stated.cache >= 0.2 * (stated.reserved or 0) else Strength.POSSIBLE,
        bytes=stated.cache,
    )
