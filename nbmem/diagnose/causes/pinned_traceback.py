"""The traceback of an earlier error kept that cell's local variables alive.

**Evidence.** IPython keeps the last error for `%debug`, with every frame and all its locals. nbmem measures them when
that error happens, and they were enough to cover this shortfall. An interrupted cell counts as an error too.

**Fix.** nbmem releases the frames and runs the failed statement again. Nothing in the notebook needs to change.
`%nbmem free` does the same ahead of time.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.in_the_way import could_help, is_enough
from nbmem.records import Finding
from nbmem.units import format_bytes, listed


def judge(facts: Facts) -> Finding | None:
    if (pinned := facts.pinned_frames) is None or not could_help(facts, pinned.bytes):
        return None
    summary = (
        f"The traceback of the `{pinned.error}` in {pinned.cell} still held {listed(pinned.names)} of "
        f"`{pinned.function}()`: {format_bytes(pinned.bytes)}. "
        "IPython keeps the last error's local variables for `%debug`."
    )
    return Finding(
        "pinned-traceback", summary, pinned.names, bytes=pinned.bytes, unneeded=is_enough(facts, pinned.bytes)
    )
