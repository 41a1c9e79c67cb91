"""Delete variables, and the hidden references to their objects."""

from collections.abc import Sequence

from nbmem.repair.workbench import Undo, Workbench
from nbmem.units import listed


def apply(bench: Workbench, names: Sequence[str]) -> Undo:
    present = {*bench.shell.variables(), *bench.shell.outputs()}
    if remaining := [name for name in names if name in present]:
        bench.tell([bench.mover.delete(remaining)])
    return lambda: f"Deleting {listed(names)} cannot be taken back."
