"""Shared memory, through which DataLoader workers hand over their batches, is full.

**Evidence.** A worker died of a bus error, or torch could not make or grow a file in `/dev/shm`. The card sets the
batches that wait there against its size. Docker gives a container only 64 MiB unless told otherwise.

**Fix.** Fewer workers and less prefetch, if the size of a batch is known and that makes them fit; otherwise no workers,
which needs no shared memory at all. The effects are those of `loader-workers`. The card also says how to enlarge
`/dev/shm`, which takes a new container.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.workers.load import IN_HAND
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes

ENLARGE = Advice(
    "Make `/dev/shm` larger. In Kubernetes, mount an `emptyDir` with `medium: Memory` there. In Docker:",
    "docker run --shm-size=8g ...",
)


def judge(facts: Facts) -> Finding | None:
    if facts.failure.resource != "shared-memory":
        return None
    workers, shared = facts.workers, facts.account.host.shared
    load, needed = (workers.load, workers.shared) if workers else (None, None)
    if not (workers and load):
        demand = "torch could not put a tensor in shared memory"
    elif workers.sending and load.tensors:
        demand = f"To start the workers of {load.label} with {load.start_method}, the tensors of `{load.dataset}` move"
        demand += f" to shared memory: {format_bytes(needed)}"
    else:
        held = (
            f"+ {IN_HAND} of {format_bytes(load.batch)} are held: {format_bytes(needed)}" if needed else "of them wait"
        )
        demand = f"Batches of {load.label} come from its workers through shared memory, where up to"
        demand += f" {load.workers} × {load.prefetch} {held}"
    room = f" `/dev/shm` has {format_bytes(shared.free)} free of {format_bytes(shared.total)}." if shared else ""
    culprits = (*(load.culprits if load else ()), "/dev/shm")
    return Finding("shared-memory", f"{demand}.{room}", culprits, advice=(ENLARGE,), bytes=needed, explains_size=True)
