"""Shared memory, through which DataLoader workers hand over their batches, is full.

**Evidence.** A worker died of a bus error, or torch could not make or grow a file in `/dev/shm`. The card sets the
batches that wait there against its size. Docker gives a container only 64 MiB unless told otherwise.

**Fix.** Fewer workers and less prefetch, if the size of a batch is known and that makes them fit; otherwise no workers,
which needs no shared memory at all. The effects are those of `loader-workers`. The card also says how to enlarge
`/dev/shm`, which takes a new container.
"""

from collections.abc import Iterator

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.rewrites.fewer_workers import lighter_loader
from nbmem.diagnose.workers.load import WorkerLoad, worker_load
from nbmem.records import Advice, Finding, Fix, Limit, Strength
from nbmem.units import format_bytes

_IN_HAND = 2  # besides those prefetched: the batch in use, and the next one as it arrives
_ENLARGE = Advice(
    "Make `/dev/shm` larger. In Kubernetes, mount an `emptyDir` with `medium: Memory` there. In Docker:",
    "docker run --shm-size=8g ...",
)
_OTHER_REASONS = Advice(
    "If `/dev/shm` cannot have filled up, check `ulimit -f`, and whether a memory-mapped file was cut short while in "
    "use, which also gives a bus error."
)


def collect(live: Live) -> WorkerLoad | None:
    return worker_load(live) if live.evidence.failure.resource == "shared-memory" else None


def judge(evidence: Evidence) -> Finding | None:
    if evidence.failure.resource != "shared-memory":
        return None
    shared, load = evidence.account.host.shared, evidence.facts.get("shared-memory")
    room = f"`/dev/shm` has {format_bytes(shared.free)} free of {format_bytes(shared.total)}" if shared else ""
    if load is None:
        summary = f"torch could not put a tensor in shared memory{room and '; '}{room}."
        return Finding("shared-memory", summary, ("/dev/shm",), advice=(_ENLARGE,))
    needed, demand = _demand(load)
    overflows = shared is not None and needed is not None and needed > shared.free
    remedies = [lighter_loader(evidence, load, changes, None) for changes in _settings(load, shared, overflows)]
    return Finding(
        "shared-memory",
        f"{demand} {room}." if room else demand,
        culprits=(*load.culprits, "/dev/shm"),
        fixes=tuple(remedy for remedy in remedies if isinstance(remedy, Fix)),
        advice=(
            *(remedy for remedy in remedies if isinstance(remedy, Advice)),
            _ENLARGE,
            *(() if overflows else (_OTHER_REASONS,)),
        ),
        strength=Strength.CERTAIN if overflows else Strength.LIKELY,
        bytes=needed,
    )


def _demand(load: WorkerLoad) -> tuple[int | None, str]:
    if load.sending and load.tensors:
        moved = f"the tensors of `{load.dataset}` move to shared memory: {format_bytes(load.tensors)}"
        return load.tensors, f"To start the workers of {load.label} with {load.loader.start_method}, {moved}."
    start = f"Batches of {load.label} come from its workers through shared memory, where up to"
    count = f"{load.loader.workers} × {load.loader.prefetch}"
    if load.batch is None:
        return None, f"{start} {count} of them wait."
    needed = (load.batches_ahead + _IN_HAND) * load.batch
    return needed, f"{start} {count} + {_IN_HAND} of {format_bytes(load.batch)} are held: {format_bytes(needed)}."


def _settings(load: WorkerLoad, shared: Limit | None, overflows: bool) -> Iterator[dict[str, int]]:
    """As many workers as fit with one batch each; then none."""
    if shared and load.batch and overflows and not load.sending:
        workers = min(load.loader.workers, shared.free // load.batch - _IN_HAND)
        if workers == load.loader.workers:
            yield {"prefetch_factor": 1}
        elif workers > 0:
            yield {"num_workers": workers, "prefetch_factor": 1}
    yield {"num_workers": 0}
