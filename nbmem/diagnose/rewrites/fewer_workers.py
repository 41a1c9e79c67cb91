"""Fixes that give a DataLoader fewer workers or less prefetch."""

from collections.abc import Mapping
from contextlib import suppress

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.rewrites.loader_options import set_options
from nbmem.diagnose.workers.load import WorkerLoad
from nbmem.diagnose.workers.loaders import construction
from nbmem.records import Action, Advice, Edit, Effect, Fix
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.units import plural


def fewest_workers(load: WorkerLoad) -> int:
    """Code that sets up a worker, or asks which one it is in, may not run without one."""
    return int(load.initialises_workers or load.asks_for_worker)


def lighter_loader(evidence: Evidence, load: WorkerLoad, changes: Mapping[str, int], frees: int | None) -> Fix | Advice:
    """Advice if neither the loader nor the call that made it can be changed."""
    name, workers = load.loader.name, changes.get("num_workers", load.loader.workers)
    written = ", ".join(f"{option}={value}" for option, value in changes.items())
    edits = _edits(evidence, load, changes)
    if not edits and not name:
        return Advice(f"Give {load.label} `{written}`.")
    if workers == load.loader.workers:
        title = f"Let {load.label} prefetch less"
    else:
        title = f"Run {load.label} with {plural(workers, 'worker') if workers else 'no workers'}"
    effect, note = _effect(load, workers)
    rebuild = Action("rebuild_loader", f"Rebuild `{name}` with `{written}`", {"target": name, "changes": changes})
    return Fix(
        title,
        effect,
        note=f"{note} Loading may be slower.".strip(),
        frees=frees,
        edits=edits,
        actions=(rebuild,) if name else (),
        lasting_code="" if edits else f"DataLoader(..., {written})",
    )


def _edits(evidence: Evidence, load: WorkerLoad, changes: Mapping[str, int]) -> tuple[Edit, ...]:
    with suppress(UnsafeEdit):
        if made := construction(evidence, load.loader):
            return (set_options(Editor(made.parsed), made.call, changes).edit(),)
    return ()


def _effect(load: WorkerLoad, workers: int) -> tuple[Effect, str]:
    loader = load.loader
    if workers == loader.workers:
        return "same-results", ""
    if workers == 0 and load.initialises_workers:
        return "changes-meaning", "Without workers, `worker_init_fn` is not called."
    if loader.iterable and loader.workers > 1 and (load.asks_for_worker or load.initialises_workers):
        return "changes-meaning", "Each worker goes through the dataset by itself, so other batches will come."
    if loader.iterable and loader.workers > 1:
        return "changes-meaning", (
            f"Each worker yields the whole dataset, so an epoch will have {plural(max(workers, 1), 'copy', 'copies')} "
            f"of every item instead of {loader.workers}."
        )
    if load.asks_for_worker:
        return "changes-meaning", "The dataset calls `get_worker_info()`, which will answer differently."
    if load.draws or load.initialises_workers:
        return "changes-numerics", "Each worker has its own seed, so random augmentation will draw other numbers."
    if workers == 0 and loader.persistent:
        return "changes-numerics", "Without persistent workers, later epochs draw other random numbers."
    return "same-results", ""
