"""Let go of the graphs that a failed step left in variables which the next step will set anyway."""

from collections.abc import Sequence

from nbmem.holders.passive import is_a
from nbmem.repair.workbench import Workbench


def apply(bench: Workbench, names: Sequence[str]) -> None:
    namespace = bench.shell.namespace
    for name in names:
        if is_a(namespace.get(name), "torch.Tensor"):
            namespace[name] = namespace[name].detach()
