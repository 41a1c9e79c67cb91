"""Move variables off the place that ran out."""

from collections.abc import Sequence

from nbmem.repair.context import ActionContext, Undo
from nbmem.units import listed


def apply(context: ActionContext, names: Sequence[str], place: str) -> Undo:
    offloader = context.offloader
    context.tell([offloader.offload(names, place)])

    def undo() -> str | None:
        if still_away := [name for name in names if name in offloader.moved()]:
            return offloader.restore(still_away)
        return f"There was nothing left of {listed(names)} to move back."

    return undo
