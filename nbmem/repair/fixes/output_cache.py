"""Drops displayed values from IPython's cache."""

from collections.abc import Iterator

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.in_the_way import in_the_way
from nbmem.records import Fix
from nbmem.repair.actions.memory import DropOutputs
from nbmem.source.parsing import parse
from nbmem.units import listed


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix]:
    if (kept := in_the_way(facts, facts.unused_of("output"))) is None:
        return
    title, it = f"Drop {listed(kept.names)} from the output cache", "them" if kept.names[1:] else "it"
    shown = (parse(cell) for cell in scene.cells if f"Out[{cell.count}]" in kept.names[:5])
    yield Fix(
        title,
        "discards-data",
        note=f"What the notebook shows stays, but no variable has the same data, so undo cannot bring {it} back.",
        frees=kept.bytes,
        actions=(DropOutputs(title, kept.names),),
        lasting_code="\n".join(
            f"display({parsed.text(parsed.tree.body[-1])})  # last in {parsed.cell.label}: shown, and not kept"
            for parsed in shown
            if parsed and parsed.tree.body
        ),
    )
