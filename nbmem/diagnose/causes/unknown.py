"""No cause has evidence for it.

The card says so, and lists the largest holders in the place that ran out. `%%memprofile` at the top of the cell
shows which line takes the memory.
"""

from nbmem.diagnose.evidence import Evidence
from nbmem.records import Advice, Finding, Strength
from nbmem.units import format_bytes


def judge(evidence: Evidence) -> Finding:
    requested, total, held = evidence.failure.requested, evidence.total, evidence.held
    if requested and total and requested > total:
        summary = f"This one request is larger than the whole {format_bytes(total)}, so freeing memory cannot help."
    else:
        summary = "The evidence points to no single cause."
    if held:
        summary += f" The largest holder is `{held[0].names[0]}`: {format_bytes(held[0].bytes)}."
    return Finding(
        "unknown",
        summary,
        culprits=tuple(holder.names[0] for holder in held[:5]),
        advice=(Advice("Run the cell under `%%memprofile` to see which line takes the memory."),),
        strength=Strength.POSSIBLE,
    )
