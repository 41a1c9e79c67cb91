"""Drop displayed results from IPython's cache."""

from collections.abc import Sequence

from nbmem.probes.heap import collect_garbage
from nbmem.repair.context import ActionContext, Undo
from nbmem.units import listed


def apply(context: ActionContext, names: Sequence[str]) -> Undo:
    for name in names:
        context.shell.drop_output(name)
    collect_garbage(empty_device_cache=True)
    return lambda: f"Dropping {listed(names)} cannot be taken back."
