"""What a DataLoader's workers each carry, and what depends on their number."""

import ast
from dataclasses import dataclass
from typing import Any

from nbmem.diagnose.capture import Live
from nbmem.diagnose.errors.confirm import is_sending
from nbmem.diagnose.workers.behaviour import draws_random_numbers, names_used
from nbmem.diagnose.workers.loaders import LiveLoader, Loader, live_loaders
from nbmem.holders.catalog import describe
from nbmem.holders.children import nearby
from nbmem.holders.graph import Root
from nbmem.holders.inventory import leaves
from nbmem.holders.passive import class_module, is_a
from nbmem.holders.scanning import scan
from nbmem.source.names import bound_names
from nbmem.source.parsing import parse

_SCAN_SECONDS = 0.1
_MANY_OBJECTS = 100_000


@dataclass(frozen=True)
class WorkerLoad:
    loader: Loader
    dataset: str  # its variable, or else its class
    pickled: int  # the bytes that a spawned worker is sent; tensors go through shared memory instead
    tensors: int
    objects: int  # the bytes in Python objects, which a forked worker copies as it reads them
    longest: tuple[str, int] | None  # the dataset's longest list or dict, if it has a very long one
    batch: int | None  # the bytes of one batch
    sending: bool  # the failure came while the workers were being started
    defined_in_notebook: bool
    draws: bool  # the dataset or the collate function draws random numbers
    asks_for_worker: bool  # it calls `get_worker_info`
    initialises_workers: bool

    @property
    def label(self) -> str:
        return f"`{self.loader.name}`" if self.loader.name else f"the DataLoader over `{self.dataset}`"

    @property
    def culprits(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.loader.name, self.dataset]))

    @property
    def batches_ahead(self) -> int:
        return self.loader.workers * (self.loader.prefetch or 0)


def worker_load(live: Live) -> WorkerLoad | None:
    """Of the loader nearest to the failure that has workers."""
    found = next((found for found in live_loaders(live) if found.loader.workers), None)
    if found is None:
        return None
    loader, dataset, options = found
    variables = live.evidence.variables
    named = (name for name, value in variables.items() if value.identity == id(dataset) and not name.startswith("_"))
    name = next(named, loader.dataset_type or "dataset")
    rows = [row for row in scan([Root(name, dataset, "variable")], seconds=_SCAN_SECONDS) if name in row.roots]
    tensors = sum(row.part("other tensors") for row in rows)
    names = names_used([dataset, options.get("collate_fn")])
    return WorkerLoad(
        loader=loader,
        dataset=name,
        pickled=sum(row.bytes for row in rows) - tensors,
        tensors=tensors,
        objects=sum(row.part("objects") for row in rows),
        longest=_longest(name, dataset),
        batch=_delivered_batch(live, loader) or _sliced_batch(found),
        sending=is_sending(live.evidence.frames),
        defined_in_notebook=class_module(type(dataset)) == "__main__",
        draws=draws_random_numbers(names),
        asks_for_worker="get_worker_info" in names,
        initialises_workers=options.get("worker_init_fn") is not None,
    )


def _longest(name: str, dataset: object) -> tuple[str, int] | None:
    containers = (
        (path, value) for path, value in nearby([(name, dataset)], width=32) if is_a(value, list, dict, tuple)
    )
    lengths = ((path, describe(value).length or 0) for path, value in containers)
    return max((pair for pair in lengths if pair[1] >= _MANY_OBJECTS), key=lambda pair: pair[1], default=None)


def _delivered_batch(live: Live, loader: Loader) -> int | None:
    """The loop's variables still hold the last batch that arrived."""
    if loader.written_at is None or (parsed := parse(loader.written_at[0])) is None:
        return None
    node = parsed.node_at(loader.written_at[1])
    loop = parsed.enclosing(node, ast.For) if node else None
    frames = (frame for frame in live.evidence.frames if loop and frame.node and parsed.enclosing(frame.node, ast.For))
    frame = next((frame for frame in frames if frame.cell == parsed.cell), None)
    if loop is None or frame is None:
        return None
    names = bound_names(loop.target)
    parts = [describe(leaf.value) for name in names for leaf in leaves(live.resolve(name, frame), name, seconds=0.02)]
    return sum(part.bytes or 0 for part in parts if part.shape and part.shape[0] == loader.batch_size) or None


def _sliced_batch(found: LiveLoader) -> int | None:
    """A batch of a plain array, or of a TensorDataset, is so many of its rows."""
    dataset: Any = found.dataset
    arrays = dataset.tensors if is_a(dataset, "torch.utils.data.TensorDataset") else [dataset]
    size = sum(value.bytes or 0 for value in map(describe, arrays) if value.kind in ("tensor", "ndarray"))
    return size * (found.loader.batch_size or 0) // (found.loader.length or 1) or None
