"""IPython's cache of displayed results holds memory that no variable does.

**Evidence.** `Out[n]`, `_n` or `_` are the only references to enough memory to cover the shortfall, and the failing
cell reads none of them. It happens when an object, or a view of it, was a cell's last value, and its variable was
later deleted or given a new value.

**Fix.** nbmem drops as few of those outputs as will do. What the notebook shows stays, but the values themselves are
gone, so the effect is `discards-data`. A `;` at the end of a cell keeps its value out of the cache.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.in_the_way import in_the_way, is_enough
from nbmem.records import Finding
from nbmem.units import format_bytes, listed


def judge(facts: Facts) -> Finding | None:
    if (kept := in_the_way(facts, facts.unused_of("output"))) is None:
        return None
    summary = (
        f"{listed(kept.names)} still {'hold' if kept.names[1:] else 'holds'} {format_bytes(kept.bytes)} "
        f"that no variable refers to. IPython keeps every value that a cell displays, even after `del`."
    )
    return Finding("output-cache", summary, kept.names, bytes=kept.bytes, unneeded=is_enough(facts, kept.bytes))
