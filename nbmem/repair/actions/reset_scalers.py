"""A `GradScaler` that a failure caught before `update()` takes the next step's gradients for unscaled ones."""

from collections.abc import Sequence

from nbmem.diagnose.running.nearby import nearby
from nbmem.holders.passive import instance_dict, is_a
from nbmem.repair.workbench import Workbench


def apply(bench: Workbench, names: Sequence[str]) -> None:
    namespace = bench.shell.namespace
    for _, value in nearby(((name, namespace.get(name)) for name in names), depth=2):
        if is_a(value, "torch.amp.GradScaler", "torch.cuda.amp.GradScaler"):
            instance_dict(value).get("_per_optimizer_states", {}).clear()
