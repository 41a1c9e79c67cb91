"""Lightning leaves a model in evaluation mode when validation fails, and the next `fit` would train it so."""

from nbmem.holders.passive import MISSING, resolve
from nbmem.repair.context import ActionContext


def apply(context: ActionContext, trainer: str) -> None:
    namespace = context.shell.namespace
    if (modes := resolve(f"{trainer}.fit_loop.epoch_loop.val_loop._module_mode", namespace)) is not MISSING:
        modes.restore(resolve(trainer, namespace).lightning_module)
