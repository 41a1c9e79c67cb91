"""Release the frames of an earlier error. Once another has taken its place, they only wait to be collected."""

from nbmem.probes.heap import collect_garbage
from nbmem.repair.release import release_frames
from nbmem.repair.workbench import Workbench


def apply(bench: Workbench) -> None:
    if (error := bench.shell.last_error()) is not None:
        bench.tell(bench.mover.rescue(error))
        release_frames(error, bench.shell)
    collect_garbage(empty_device_cache=True)
