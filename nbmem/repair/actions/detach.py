"""Let go of the graphs that a failed step left in variables which the next step will set anyway."""

from collections.abc import Sequence

from nbmem.holders.passive import is_a
from nbmem.repair.context import ActionContext


def apply(context: ActionContext, names: Sequence[str]) -> None:
    namespace = context.shell.namespace
    for name in names:
        if is_a(namespace.get(name), "torch.Tensor"):
            namespace[name] = namespace[name].detach()
