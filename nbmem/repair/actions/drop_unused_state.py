"""Drop optimizer state that no step has used. Torch takes a half-made entry for a whole one, and fails on it."""

from collections.abc import Sequence

from nbmem.holders.passive import is_a
from nbmem.repair.context import ActionContext


def apply(context: ActionContext, names: Sequence[str]) -> None:
    namespace = context.shell.namespace
    for state in [namespace[name].state for name in names if is_a(namespace.get(name), "torch.optim.Optimizer")]:
        for weight in [weight for weight, entry in state.items() if entry.get("step") == 0]:
            del state[weight]
