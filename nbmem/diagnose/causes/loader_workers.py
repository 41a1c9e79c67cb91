"""Worker processes were killed, or each has its own copy of the data.

**Evidence.** A worker of a DataLoader, of joblib (`n_jobs`) or of a process pool was killed, the guard ended it, or the
workers held a large share of the limit. With `spawn` or `forkserver` (Windows, macOS, and Linux from Python 3.14), the
dataset is pickled for each worker; a worker whose copy stops short prints `pickle data was truncated`. Forked workers
share arrays, but copy Python lists and dicts as they read them. Prefetched batches count too.

**Fix.** Fewer workers, or less prefetch where batches take the memory. The effect is `same-results` unless the number
of workers matters: random augmentation draws other numbers, and an `IterableDataset` is gone through once by each
worker. That is told from the names in the dataset's code, so draws inside a compiled library are missed.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.workers.load import MUCH, WorkerLoad, Workers
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, plural

_TRUNCATED = "A worker that prints `pickle data was truncated` got only part of its copy; no file is damaged."


def judge(facts: Facts) -> Finding | None:
    if (workers := facts.workers) is None or facts.failure.resource != "host":
        return None
    if workers.load and workers.copies_dataset:
        return _pickled(workers.load)
    # An rlimit holds for each process by itself, so the workers take nothing from one another.
    is_shared_limit = not facts.account.host.limit.name.startswith("RLIMIT")
    least = max(MUCH, facts.rise // 2, (facts.total or 0) // 50)
    if not (workers.died or (is_shared_limit and workers.held >= least)):
        return None
    culprits: tuple[str, ...] = ()
    advice = "Use fewer workers: look for `num_workers`, `num_proc` or `n_jobs` among the library's options."
    if load := workers.load:
        why, blamed = _why(workers, load)
        summary, culprits = (
            f"{_what_happened(facts, workers, load.label, load.workers)} {why}",
            (*load.culprits, *blamed),
        )
    elif pool := workers.pool:
        summary, culprits = _what_happened(facts, workers, f"`{pool.label}`", pool.workers), (pool.label, pool.option)
        summary += " Each worker has its own copy of its task's data and results." * (pool.workers > 1)
        advice = "Give each task less data."
    elif workers.died and workers.sending:
        summary = f"A worker process died while it was being sent its own copy of the data. {_TRUNCATED}"
    elif workers.died:
        summary = "A worker process died, which usually means that the system ran out of memory."
    else:
        summary = f"Worker processes held at least {format_bytes(workers.held)} on top of the kernel."
    size = max(workers.held, facts.work) if workers.died else workers.held
    return Finding("loader-workers", summary, culprits, advice=(Advice(advice),), bytes=size)


def _what_happened(facts: Facts, workers: Workers, owner: str, number: int) -> str:
    size = format_bytes(workers.held)
    if workers.died and not facts.stop:
        figure = f" after {'they' if number > 1 else 'it'} had taken at least {size}" if workers.held >= MUCH else ""
        which = f"One of the {number} workers" if number > 1 else "The worker"
        return f"{which} of {owner} was killed{figure}, which usually means that the system ran out of memory."
    limit = format_bytes(facts.total)
    return f"The {plural(number, 'worker')} of {owner} held at least {size} on top of the kernel, out of {limit}."


def _pickled(load: WorkerLoad) -> Finding:
    size, copies = format_bytes(load.pickled), load.pickled * (load.workers + 1)
    summary = (
        f"With {load.start_method}, `{load.dataset}` ({size}) is pickled for each worker of "
        f"{load.label if load.name else 'its DataLoader'}: {load.workers} × {size}, plus {size} while it is sent, "
        f"is {format_bytes(copies)}. {_TRUNCATED}"
    )
    return Finding("loader-workers", summary, load.culprits, bytes=copies)


def _why(workers: Workers, load: WorkerLoad) -> tuple[str, tuple[str, ...]]:
    if workers.is_prefetch:
        batches = f"{load.workers} × {load.prefetch} batches of {format_bytes(load.batch)}"
        return f"Up to {batches} are prefetched: {format_bytes(load.prefetched)}.", ()
    if load.start_method != "fork" and load.pickled >= MUCH:
        return f"Each has its own copy of `{load.dataset}`: {format_bytes(load.pickled)}.", ()
    if load.longest and load.objects >= MUCH:
        path, length = load.longest
        copied = f"a forked worker copies those that it reads: up to about {format_bytes(load.objects)} each"
        return f"`{path}` has {length:,} Python objects, and {copied}.", (path,)
    return f"Every worker keeps its own copy of whatever `{load.dataset}` loads or caches.", ()
