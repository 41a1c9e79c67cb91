"""Release the frames of an earlier error. Once another has taken its place, they only wait to be collected."""

from nbmem.offload.release import release_frames
from nbmem.probes.heap import collect_garbage
from nbmem.repair.context import ActionContext


def apply(context: ActionContext) -> None:
    if (error := context.shell.last_error()) is not None:
        context.tell(context.offloader.rescue(error))
        release_frames(error, context.shell)
    collect_garbage(empty_device_cache=True)
