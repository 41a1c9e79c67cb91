"""Lightning leaves a model in evaluation mode when validation fails, and the next `fit` would train it so."""

from nbmem.holders.passive import MISSING, resolve
from nbmem.repair.workbench import Workbench


def apply(bench: Workbench, trainer: str) -> None:
    namespace = bench.shell.namespace
    if (modes := resolve(f"{trainer}.fit_loop.epoch_loop.val_loop._module_mode", namespace)) is not MISSING:
        modes.restore(resolve(trainer, namespace).lightning_module)
