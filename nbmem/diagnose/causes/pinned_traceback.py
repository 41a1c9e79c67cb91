"""The traceback of an earlier error kept that cell's local variables alive.

**Evidence.** IPython keeps the last error for `%debug`, with every frame and all its locals. nbmem measures them when
that error happens, and they were enough to cover this shortfall. An interrupted cell counts as an error too.

**Fix.** nbmem releases the frames and runs the failed statement again. Nothing in the notebook needs to change.
`%nbmem free` does the same ahead of time.
"""

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.in_the_way import gap, weigh
from nbmem.records import Action, Finding, Fix
from nbmem.units import format_bytes, listed


def judge(evidence: Evidence) -> Finding | None:
    if (earlier := evidence.earlier_error) is None:
        return None
    rows = earlier.holders.at(evidence.place)
    if (strength := weigh(evidence, size := sum(row.bytes for row in rows))) is None:
        return None
    labels = [row.roots[0].partition(" in ") for row in rows if 10 * row.bytes >= rows[0].bytes]
    names, function = list(dict.fromkeys(name for name, _, _ in labels)), labels[0][2].partition(" #")[0]
    title = f"Release the frames of the earlier `{earlier.type}`"
    summary = (
        f"The traceback of the `{earlier.type}` in {earlier.cell.label} still held {listed(names)} of `{function}`: "
        f"{format_bytes(size)}{gap(evidence)}. IPython keeps the last error's local variables for `%debug`."
    )
    fix = Fix(title, "same-results", frees=size, actions=(Action("release_frames", title),))
    return Finding("pinned-traceback", summary, tuple(names), (fix,), strength=strength, bytes=size)
