"""Hand torch's unused device memory back to the driver."""

from nbmem.probes.heap import collect_garbage
from nbmem.repair.context import ActionContext


def apply(context: ActionContext) -> None:
    collect_garbage(empty_device_cache=True)
