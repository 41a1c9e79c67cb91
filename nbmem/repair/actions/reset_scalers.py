"""A `GradScaler` that a failure caught before `update()` takes the next step's gradients for unscaled ones."""

from collections.abc import Sequence

from nbmem.holders.children import nearby
from nbmem.holders.passive import instance_dict, is_a
from nbmem.repair.context import ActionContext


def apply(context: ActionContext, names: Sequence[str]) -> None:
    namespace = context.shell.namespace
    for _, value in nearby(((name, namespace.get(name)) for name in names), depth=2):
        if is_a(value, "torch.amp.GradScaler", "torch.cuda.amp.GradScaler"):
            instance_dict(value).get("_per_optimizer_states", {}).clear()
