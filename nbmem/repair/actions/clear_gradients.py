"""Drop the gradients of a step that was never taken, which the next one would add to."""

from collections.abc import Sequence

from nbmem.holders.passive import is_a
from nbmem.repair.context import ActionContext


def apply(context: ActionContext, names: Sequence[str]) -> None:
    for name in names:
        if is_a(trained := context.shell.namespace.get(name), "torch.nn.Module", "torch.optim.Optimizer"):
            trained.zero_grad(set_to_none=True)  # type: ignore[union-attr]
