"""Worker processes were killed, or each has its own copy of the data.

**Evidence.** A worker of a DataLoader, of joblib (`n_jobs`) or of a process pool was killed, the guard ended it, or the
workers held a large share of the limit. With `spawn` or `forkserver` (Windows, macOS, and Linux from Python 3.14), the
dataset is pickled for each worker; a worker whose copy stops short prints `pickle data was truncated`. Forked workers
share arrays, but copy Python lists and dicts as they read them. Prefetched batches count too.

**Fix.** Fewer workers, or less prefetch where batches take the memory. The effect is `same-results` unless the number
of workers matters: random augmentation draws other numbers, and an `IterableDataset` is gone through once by each
worker. That is told from the names in the dataset's code, so draws inside a compiled library are missed.
"""

from collections.abc import Sequence

from nbmem.diagnose.capture import Live
from nbmem.diagnose.errors.confirm import is_sending
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.rewrites.fewer_workers import fewest_workers, lighter_loader
from nbmem.diagnose.rewrites.smaller_pool import smaller_pool
from nbmem.diagnose.workers.load import WorkerLoad, worker_load
from nbmem.diagnose.workers.pools import Pool, pool_in_reach
from nbmem.records import Advice, Finding, Fix, Strength
from nbmem.units import MIB, format_bytes, plural

_NOTABLE = 32 * MIB
_LARGE_SHARE = 4  # workers are the reason if they hold a quarter of the limit
_CUT = 4  # a killed worker was still growing, so halving their number is often too little
_TRUNCATED = "A worker that prints `pickle data was truncated` got only part of its copy; no file is damaged."


def collect(live: Live) -> WorkerLoad | Pool | None:
    evidence = live.evidence
    if evidence.failure.resource != "host":
        return None
    if _died(evidence) or _held(evidence) >= _NOTABLE or is_sending(evidence.frames):
        load = worker_load(live)
        return load if load and load.loader.fetching else pool_in_reach(live) or load
    return None


def judge(evidence: Evidence) -> Finding | None:
    if evidence.failure.resource != "host":
        return None
    if (load := evidence.facts.get("loader-workers")) is None:
        return _unattributed(evidence)
    if isinstance(load, Pool):
        return _pool(evidence, load)
    spawned = load.loader.start_method != "fork"
    if spawned and load.pickled >= _NOTABLE and (load.sending or _died(evidence)):
        return _pickled(evidence, load)
    return _crowded(evidence, load)


def _died(evidence: Evidence) -> bool:
    return evidence.failure.form == "worker-died" or bool(evidence.stop and evidence.stop.ended_workers)


def _held(evidence: Evidence) -> int:
    return max(evidence.profile.workers_peak or 0, evidence.stop.workers if evidence.stop else 0)


def _strength(evidence: Evidence) -> Strength | None:
    held, total = _held(evidence), evidence.total or 0
    large = held * _LARGE_SHARE >= total
    if _died(evidence):
        return Strength.CERTAIN if large else Strength.LIKELY
    # An rlimit holds for each process by itself, so the workers take nothing from one another.
    if evidence.account.host.limit.name.startswith("RLIMIT") or held < max(_NOTABLE, evidence.shortfall or 0):
        return None
    return Strength.LIKELY if large else Strength.POSSIBLE


def _what_happened(evidence: Evidence, owner: str, workers: int) -> str:
    held, size = _held(evidence), format_bytes(_held(evidence))
    if _died(evidence) and not evidence.stop:
        figure = f" after {'they' if workers > 1 else 'it'} had taken at least {size}" if held >= _NOTABLE else ""
        which = f"One of the {workers} workers" if workers > 1 else "The worker"
        return f"{which} of {owner} was killed{figure}, which usually means that the system ran out of memory."
    limit = format_bytes(evidence.total)
    return f"The {plural(workers, 'worker')} of {owner} held at least {size} on top of the kernel, out of {limit}."


def _saved(evidence: Evidence, before: int, after: int) -> int | None:
    """The kernel does one worker's work itself when there are none."""
    return _held(evidence) * (before - max(after, 1)) // before or None if _held(evidence) >= _NOTABLE else None


def _pickled(evidence: Evidence, load: WorkerLoad) -> Finding:
    loader, size = load.loader, format_bytes(load.pickled)
    copies = load.pickled * (loader.workers + 1)
    summary = (
        f"With {loader.start_method}, `{load.dataset}` ({size}) is pickled for each worker of "
        f"{load.label if loader.name else 'its DataLoader'}: {loader.workers} × {size}, plus {size} while it is sent, "
        f"is {format_bytes(copies)}. {_TRUNCATED}"
    )
    remedies = [
        lighter_loader(evidence, load, {"num_workers": 0}, copies),
        Advice("To keep the workers, hold the data in a tensor, which they share, or open its file in `__getitem__`."),
    ]
    if load.defined_in_notebook:
        moved = f"Move `{loader.dataset_type}` to a `.py` file too: such workers exit if they cannot import it."
        remedies.append(Advice(moved))
    accounts_for_it = load.sending and 2 * load.pickled >= (evidence.room or 0)
    strength = Strength.CERTAIN if accounts_for_it else Strength.LIKELY
    return _finding(summary, load.culprits, remedies, strength, copies)


def _crowded(evidence: Evidence, load: WorkerLoad) -> Finding | None:
    if (strength := _strength(evidence)) is None:
        return None
    workers, held, culprits = load.loader.workers, _held(evidence), load.culprits
    ahead = load.batches_ahead * (load.batch or 0)
    counts = [max(workers // _CUT, fewest_workers(load)), 0]
    remedies: list[Fix | Advice] = []
    if load.batch and ahead >= max(_NOTABLE, held // 2):
        why = (
            f"Up to {workers} × {load.loader.prefetch} batches of {format_bytes(load.batch)} are prefetched: "
            f"{format_bytes(ahead)}."
        )
        if (load.loader.prefetch or 0) > 2:
            remedies.append(lighter_loader(evidence, load, {"prefetch_factor": 1}, ahead - workers * load.batch))
    elif load.loader.start_method != "fork" and load.pickled >= _NOTABLE:
        why = f"Each has its own copy of `{load.dataset}`: {format_bytes(load.pickled)}."
    elif load.longest and load.objects >= _NOTABLE:
        path, length = load.longest
        why = (
            f"`{path}` has {length:,} Python objects, and a forked worker copies those that it reads: "
            f"up to about {format_bytes(load.objects)} each."
        )
        culprits += (path,)
        remedies.append(Advice(f"To keep the workers, hold `{path}` in a numpy or Arrow array, which they share."))
    else:
        why = f"Every worker keeps its own copy of whatever `{load.dataset}` loads or caches."
    remedies += [
        lighter_loader(evidence, load, {"num_workers": count}, _saved(evidence, workers, count))
        for count in dict.fromkeys(counts)
        if count < workers
    ]
    return _finding(f"{_what_happened(evidence, load.label, workers)} {why}", culprits, remedies, strength, held)


def _pool(evidence: Evidence, pool: Pool) -> Finding | None:
    if (strength := _strength(evidence)) is None:
        return None
    summary = _what_happened(evidence, f"`{pool.label}`", pool.workers)
    count = max(1, pool.workers // _CUT)
    if count == pool.workers:
        return _finding(summary, (pool.label,), [Advice("Give each task less data.")], strength, _held(evidence))
    summary += " Each worker has its own copy of its task's data and results."
    remedy = smaller_pool(evidence, pool, count, _saved(evidence, pool.workers, count))
    return _finding(summary, (pool.label, pool.option), [remedy], strength, _held(evidence))


def _unattributed(evidence: Evidence) -> Finding | None:
    """A worker died, but the loader or pool is out of sight inside a library."""
    if evidence.failure.form != "worker-died":
        return None
    summary = "A worker process died, which usually means that the system ran out of memory."
    if is_sending(evidence.frames):
        summary = f"A worker process died while it was being sent its own copy of the data. {_TRUNCATED}"
    advice = Advice("Use fewer workers: look for `num_workers`, `num_proc` or `n_jobs` among the library's options.")
    return _finding(summary, (), [advice], Strength.POSSIBLE, _held(evidence))


def _finding(
    summary: str, culprits: tuple[str, ...], remedies: Sequence[Fix | Advice], strength: Strength, size: int
) -> Finding:
    fixes = tuple(remedy for remedy in remedies if isinstance(remedy, Fix))
    advice = tuple(remedy for remedy in remedies if isinstance(remedy, Advice))
    return Finding("loader-workers", summary, culprits, fixes, advice, strength, size or None)
