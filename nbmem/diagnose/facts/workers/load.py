"""What a DataLoader's workers each carry, and what depends on their number."""

import ast
from typing import NamedTuple

from nbmem.diagnose.errors.confirm import is_sending
from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.facts.workers.loaders import Loader, loaders_in_reach
from nbmem.diagnose.facts.workers.pools import pool_in_reach
from nbmem.holders.catalog import describe
from nbmem.holders.children import nearby
from nbmem.holders.evaluation import whole_number
from nbmem.holders.graph import Root
from nbmem.holders.inventory import leaves
from nbmem.holders.passive import MISSING, class_module, class_name, is_a
from nbmem.holders.scanning import scan
from nbmem.source.names import bound_names
from nbmem.units import MIB

IN_HAND = 2  # batches besides those prefetched: the one in use, and the next as it arrives
MUCH = 32 * MIB  # for a worker to hold

_SCAN_SECONDS = 0.1
_MANY_OBJECTS = 100_000


class WorkerLoad(NamedTuple):
    name: str | None  # of the loader
    workers: int
    prefetch: int  # batches for each worker
    start_method: str  # "fork", "spawn" or "forkserver"
    dataset: str  # its variable, or else its class
    notebook_class: str  # the dataset's class, if a cell defines it
    pickled: int  # the bytes that a spawned worker is sent; tensors go through shared memory instead
    tensors: int
    objects: int  # the bytes in Python objects, which a forked worker copies as it reads them
    longest: tuple[str, int] | None  # the dataset's longest list or dict, if it has a very long one
    batch: int | None  # the bytes of one batch

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.name else f"the DataLoader over `{self.dataset}`"

    @property
    def culprits(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.name, self.dataset]))

    @property
    def prefetched(self) -> int:
        """The bytes of the batches that may be waiting."""
        return self.workers * self.prefetch * (self.batch or 0)


class Pool(NamedTuple):
    label: str
    option: str
    workers: int


class Workers(NamedTuple):
    held: int  # at least, on top of the kernel
    died: bool
    sending: bool  # the failure came while the workers were being started
    load: WorkerLoad | None
    pool: Pool | None

    @property
    def copies_dataset(self) -> bool:
        """Whether it is the dataset's pickle that does not fit."""
        is_large = self.load is not None and self.load.start_method != "fork" and self.load.pickled >= MUCH
        return is_large and (self.sending or self.died)

    @property
    def shared(self) -> int | None:
        """The bytes that the loader puts in shared memory."""
        if (load := self.load) and self.sending and load.tensors:
            return load.tensors
        return load.prefetched + IN_HAND * load.batch if load and load.batch else None

    @property
    def is_prefetch(self) -> bool:
        return self.load is not None and self.load.prefetched >= max(MUCH, self.held // 2)


def measure_workers(scene: Scene) -> Workers | None:
    stop, sending = scene.stop, is_sending(scene.frames)
    held = max(scene.profile.workers_peak or 0, stop.workers if stop else 0)
    died = scene.failure.form == "worker-died" or bool(stop and stop.ended_workers)
    if scene.place != "host" or not (died or sending or held >= MUCH or scene.failure.resource == "shared-memory"):
        return None
    loader = loader_with_workers(scene)
    if not (loader and loader.fetching) and scene.failure.resource == "host" and (pool := pool_in_reach(scene)):
        return Workers(held, died, sending, None, Pool(pool.label, pool.option, pool.workers))
    return Workers(held, died, sending, _load(scene, loader) if loader else None, None)


def loader_with_workers(scene: Scene) -> Loader | None:
    return next((loader for loader in loaders_in_reach(scene) if loader.workers), None)


def _load(scene: Scene, loader: Loader) -> WorkerLoad:
    dataset = loader.dataset
    named = (name for name, value in scene.variables.items() if value.identity == id(dataset) and name[0] != "_")
    name = next(named, "dataset" if dataset is MISSING else class_name(type(dataset)))
    rows = [row for row in scan([Root(name, dataset, "variable")], seconds=_SCAN_SECONDS) if name in row.variables]
    tensors = sum(row.part("other tensors") for row in rows)
    return WorkerLoad(
        name=loader.name,
        workers=loader.workers,
        prefetch=whole_number(loader.options.get("prefetch_factor")) or 0,
        start_method=loader.start_method,
        dataset=name,
        notebook_class=class_name(type(dataset)) if class_module(type(dataset)) == "__main__" else "",
        pickled=sum(row.bytes for row in rows) - tensors,
        tensors=tensors,
        objects=sum(row.part("objects") for row in rows),
        longest=_longest(name, dataset),
        batch=_delivered_batch(loader) or _sliced_batch(loader),
    )


def _longest(name: str, dataset: object) -> tuple[str, int] | None:
    lengths = (
        (path, describe(value).length or 0)
        for path, value in nearby([(name, dataset)], width=32)
        if is_a(value, list, dict, tuple)
    )
    return max((pair for pair in lengths if pair[1] >= _MANY_OBJECTS), key=lambda pair: pair[1], default=None)


def _delivered_batch(loader: Loader) -> int | None:
    """The loop's variables still hold the last batch that arrived."""
    if loader.written_at is None:
        return None
    frame, node = loader.written_at
    loop = frame.parsed and frame.parsed.enclosing(node, ast.For)
    names = bound_names(loop.target) if loop else ()
    parts = [describe(leaf.value) for name in names for leaf in leaves(frame.evaluate(name), name, seconds=0.02)]
    return sum(part.bytes or 0 for part in parts if part.shape and part.shape[0] == loader.batch_size) or None


def _sliced_batch(loader: Loader) -> int | None:
    """A batch of a plain array, or of a TensorDataset, is so many of its rows."""
    arrays = loader.dataset.tensors if is_a(loader.dataset, "torch.utils.data.TensorDataset") else [loader.dataset]
    size = sum(value.bytes or 0 for value in map(describe, arrays) if value.kind in ("tensor", "ndarray"))
    return size * (loader.batch_size or 0) // (loader.length or 1) or None
