"""IPython's cache of displayed results holds memory that no variable does.

**Evidence.** `Out[n]`, `_n` or `_` are the only references to enough memory to cover the shortfall, and the failing
cell reads none of them. It happens when an object, or a view of it, was a cell's last value, and its variable was
later deleted or given a new value.

**Fix.** nbmem drops as few of those outputs as will do. What the notebook shows stays, but the values themselves are
gone, so the effect is `discards-data`. A `;` at the end of a cell keeps its value out of the cache.
"""

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.idleness import is_used
from nbmem.diagnose.in_the_way import fewest, gap, weigh
from nbmem.records import Action, Finding, Fix
from nbmem.source.parsing import parse
from nbmem.units import MIB, format_bytes, listed


def judge(evidence: Evidence) -> Finding | None:
    rows = [
        row
        for row in evidence.held
        if row.origins == ("output",) and row.bytes >= MIB and not any(is_used(root, evidence) for root in row.roots)
    ]
    if (strength := weigh(evidence, sum(row.bytes for row in rows))) is None:
        return None
    rows = fewest(evidence, rows, lambda row: row.bytes)
    names, size = list(dict.fromkeys(root for row in rows for root in row.roots)), sum(row.bytes for row in rows)
    holds, it = ("hold", "them") if names[1:] else ("holds", "it")
    title = f"Drop {listed(names)} from the output cache"
    fix = Fix(
        title,
        "discards-data",
        note=f"What the notebook shows stays, but no variable has the same data, so undo cannot bring {it} back.",
        frees=size,
        actions=(Action("drop_outputs", title, {"names": tuple(names)}),),
        lasting_code="\n".join(filter(None, (_printed_instead(name, evidence) for name in names[:5]))),
    )
    summary = (
        f"{listed(names)} still {holds} {format_bytes(size)} that no variable refers to{gap(evidence)}. "
        "IPython keeps every value that a cell displays, even after `del`."
    )
    return Finding("output-cache", summary, tuple(names), (fix,), strength=strength, bytes=size)


def _printed_instead(name: str, evidence: Evidence) -> str:
    cell = next((cell for cell in evidence.cells if name == f"Out[{cell.count}]"), None)
    if cell is None or (parsed := parse(cell)) is None or not parsed.tree.body:
        return ""
    return f"display({parsed.text(parsed.tree.body[-1])})  # as the last line of {cell.label}: shown, and not kept"
