"""Drop displayed results from IPython's cache."""

from collections.abc import Sequence

from nbmem.probes.heap import collect_garbage
from nbmem.repair.workbench import Undo, Workbench
from nbmem.units import listed


def apply(bench: Workbench, names: Sequence[str]) -> Undo:
    for name in names:
        bench.shell.drop_output(name)
    collect_garbage(empty_device_cache=True)
    return lambda: f"Dropping {listed(names)} cannot be taken back."
