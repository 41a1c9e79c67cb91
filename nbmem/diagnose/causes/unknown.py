"""No cause has evidence for it.

The card says so, names the failing expression if its request is what did not fit, and lists the largest holders in
the place that ran out. `%%memprofile` at the top of the cell shows which line takes the memory.
"""

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.running.lineage import failing_steps, label
from nbmem.records import Advice, Finding, Strength
from nbmem.units import format_bytes, format_dimensions


def judge(evidence: Evidence) -> Finding:
    requested, total, held = evidence.failure.requested, evidence.total, evidence.held
    if requested and total and requested > total:
        summary = (
            f"{_request(evidence, requested)}. That is larger than the whole {format_bytes(total)}, "
            "so freeing memory cannot help."
        )
    elif requested and requested > held.total() and evidence.shortfall:
        summary = f"{_request(evidence, requested)}, which is {format_bytes(evidence.shortfall)} too much."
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


def _request(evidence: Evidence, size: int) -> str:
    step, failure = next(failing_steps(evidence), None), evidence.failure
    asker = f"`{label(step.failed)}`" if step and step.failed else "The cell"
    values = f", for {format_dimensions(failure.shape)} {failure.dtype} values" if failure.shape else ""
    return f"{asker} asks for {format_bytes(size)} at once{values}"
