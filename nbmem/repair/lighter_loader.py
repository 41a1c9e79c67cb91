"""The fix that gives a DataLoader fewer workers or less prefetch."""

import ast
from collections.abc import Mapping
from contextlib import suppress

from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.facts.workers.behaviour import draws_random_numbers, names_used
from nbmem.diagnose.facts.workers.load import WorkerLoad, loader_with_workers
from nbmem.diagnose.facts.workers.loaders import Loader, argument, construction
from nbmem.holders.callees import callees_of
from nbmem.holders.children import nearby
from nbmem.holders.passive import class_attribute
from nbmem.records import Advice, Edit, Effect, Fix
from nbmem.repair.actions.loaders import RebuildLoader
from nbmem.repair.resume.file_globals import source_of
from nbmem.source.changes import carried
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import calls, local_names, root_name
from nbmem.units import plural

_NEED_WORKERS = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def needs_a_worker(scene: Scene) -> bool:
    """Code that sets up a worker, or asks which one it is in, may not run without one."""
    loader = loader_with_workers(scene)
    return loader is not None and (_initialises_workers(loader) or "get_worker_info" in _names_run(loader))


def lighter_loader(scene: Scene, load: WorkerLoad, changes: Mapping[str, int], frees: int | None) -> Fix | Advice:
    """Advice if neither the loader nor the call that made it can be changed."""
    loader = loader_with_workers(scene)
    assert loader
    name, workers = loader.name, changes.get("num_workers", loader.workers)
    written = ", ".join(f"{option}={value}" for option, value in changes.items())
    edits = _edits(scene, loader, changes)
    if not edits and not name:
        return Advice(f"Give {load.label} `{written}`.")
    if workers == loader.workers:
        title = f"Let {load.label} prefetch less"
    else:
        title = f"Run {load.label} with {plural(workers, 'worker') if workers else 'no workers'}"
    effect, note = _effect(scene, loader, workers)
    return Fix(
        title,
        effect,
        note=f"{note} Loading may be slower.".strip(),
        frees=frees,
        edits=edits,
        actions=(RebuildLoader(f"Rebuild `{name}` with `{written}`", name, changes),) if name else (),
        lasting_code="" if edits else f"DataLoader(..., {written})",
    )


def _edits(scene: Scene, loader: Loader, changes: Mapping[str, int]) -> tuple[Edit, ...]:
    with suppress(UnsafeEdit):
        if (made := construction(scene, loader)) and not made.parsed.cell.path:
            return (_set_options(Editor(made.parsed), made.call, changes).edit(),)
    return ()


def _set_options(editor: Editor, call: ast.Call, changes: Mapping[str, object]) -> Editor:
    """What zero workers forbid is removed."""
    dropped = _NEED_WORKERS if changes.get("num_workers") == 0 else ()
    if dropped and any(given.arg is None for given in call.keywords):
        raise UnsafeEdit("the call's ** arguments may need workers")
    for option, value in changes.items():
        if given := argument(call, option):
            editor.replace(given, repr(value))
        else:
            editor.set_keyword(call, option, repr(value))
    for option in dropped:
        if argument(call, option) and not keyword(call, option):
            raise UnsafeEdit(f"`{option}` is given by position")
        editor.remove_keyword(call, option)
    return editor


def _initialises_workers(loader: Loader) -> bool:
    return loader.options.get("worker_init_fn") is not None


def _names_run(loader: Loader) -> frozenset[str]:
    return names_used([loader.dataset, loader.options.get("collate_fn")])


def _keeps_state(scene: Scene, loader: Loader) -> bool:
    """Whether fetching an item builds on what earlier fetches left, of which each worker has a copy of its own."""
    datasets = (value for _, value in nearby([("", loader.dataset)], depth=2))
    fetchers = [class_attribute(type(one), name) for one in datasets for name in ("__getitem__", "__getitems__")]
    functions = (one for one in callees_of([*fetchers, loader.options.get("collate_fn")]) if not isinstance(one, type))
    for code in filter(None, (source_of(function, scene.program) for function in functions)):
        own = local_names(code) - {"self"}
        if any(touch.how != "store" and touch.name not in own for touch in carried(code)):
            return True
        if any(root_name(call.args[0]) not in (None, *own) for call in calls(code, "next") if call.args):
            return True
    return False


def _effect(scene: Scene, loader: Loader, workers: int) -> tuple[Effect, str]:
    names, initialises = _names_run(loader), _initialises_workers(loader)
    if workers == loader.workers:
        return "same-results", ""
    if workers == 0 and initialises:
        return "changes-meaning", "Without workers, `worker_init_fn` is not called."
    if loader.iterable and loader.workers > 1 and ("get_worker_info" in names or initialises):
        return "changes-meaning", "Each worker goes through the dataset by itself, so other batches will come."
    if loader.iterable and loader.workers > 1:
        return "changes-meaning", (
            f"Each worker yields the whole dataset, so an epoch will have {plural(max(workers, 1), 'copy', 'copies')} "
            f"of every item instead of {loader.workers}."
        )
    if "get_worker_info" in names:
        return "changes-meaning", "The dataset calls `get_worker_info()`, which will answer differently."
    if _keeps_state(scene, loader):
        return "changes-meaning", "Fetching an item changes the dataset's state, of which each worker has its own copy."
    if draws_random_numbers(names) or initialises:
        return "changes-numerics", "Each worker has its own seed, so random augmentation will draw other numbers."
    if workers == 0 and loader.persistent:
        return "changes-numerics", "Without persistent workers, later epochs draw other random numbers."
    return "same-results", ""
