"""Gives a loader as many workers as fit in shared memory with one batch each, or none."""

from collections.abc import Iterator

from nbmem.diagnose.causes.shared_memory import ENLARGE
from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.facts.workers.load import IN_HAND
from nbmem.records import Advice, Fix
from nbmem.repair.lighter_loader import lighter_loader

_OTHER_REASONS = Advice(
    "If `/dev/shm` cannot have filled up, check `ulimit -f`, and whether a memory-mapped file was cut short while in "
    "use, which also gives a bus error."
)


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix | Advice]:
    if not ((workers := facts.workers) and (load := workers.load)):
        return
    overflows = facts.free is not None and (workers.shared or 0) > facts.free
    fitting = (facts.free or 0) // load.batch - IN_HAND if overflows and load.batch and not workers.sending else 0
    if fitting > 0:
        fewer = {"num_workers": fitting} if fitting < load.workers else {}
        yield lighter_loader(scene, load, fewer | {"prefetch_factor": 1}, None)
    yield lighter_loader(scene, load, {"num_workers": 0}, None)
    yield ENLARGE
    if not overflows:
        yield _OTHER_REASONS
