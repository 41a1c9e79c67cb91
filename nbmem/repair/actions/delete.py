"""Delete variables, and the hidden references to their objects."""

from collections.abc import Sequence

from nbmem.repair.context import ActionContext, Undo
from nbmem.units import listed


def apply(context: ActionContext, names: Sequence[str]) -> Undo:
    present = {*context.shell.variables(), *context.shell.outputs()}
    if remaining := [name for name in names if name in present]:
        context.tell([context.offloader.delete(remaining)])
    return lambda: f"Deleting {listed(names)} cannot be taken back."
