"""Move variables off the place that ran out."""

from collections.abc import Sequence

from nbmem.repair.workbench import Undo, Workbench
from nbmem.units import listed


def apply(bench: Workbench, names: Sequence[str], place: str) -> Undo:
    mover = bench.mover
    bench.tell([mover.offload(names, place)])

    def undo() -> str | None:
        if still_away := [name for name in names if name in mover.moved()]:
            return mover.restore(still_away)
        return f"There was nothing left of {listed(names)} to move back."

    return undo
