"""The torch DataLoaders in reach of a failure, and the calls that made them.

`loaders_in_reach(live)` is for a cause's `collect`, and `construction(evidence, loader)` for its `judge`.
"""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.holders.children import nearby
from nbmem.holders.passive import MISSING, attribute, class_name, instance_dict, is_a, library_class
from nbmem.records import Cell
from nbmem.source.editing import keyword
from nbmem.source.makers import Maker, makers, makers_of
from nbmem.source.names import calls, last_name, reached
from nbmem.source.parsing import Comprehension, ParsedCell, Span, parse

LOADER = "torch.utils.data.DataLoader"
_ITERATOR = "torch.utils.data.dataloader._BaseDataLoaderIter"
_POSITIONAL = (
    "dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "collate_fn", "pin_memory",
    "drop_last", "timeout", "worker_init_fn", "multiprocessing_context", "generator",
)  # fmt: skip


@dataclass(frozen=True)
class Loader:
    name: str | None  # a path from the notebook's namespace: "loaders['train']"; None for an inline or local one
    batch_size: int | None  # None without automatic batching, or if it cannot be told
    workers: int
    prefetch: int | None  # batches for each worker
    start_method: str | None  # "fork", "spawn" or "forkserver"; None without workers
    length: int | None  # of the dataset
    custom_batch_sampler: bool
    iterable: bool  # whether the dataset is an IterableDataset
    dataset_type: str
    persistent: bool = False
    iterated: bool = False  # one of the failure's frames is in a loop over it, or is fetching from it
    fetching: bool = False  # the failure came out of the loader itself
    written_at: tuple[Cell, Span] | None = None  # the expression by which a frame iterates over it


class LiveLoader(NamedTuple):
    loader: Loader
    dataset: object
    options: Mapping[str, Any]  # by the names of DataLoader's arguments


def loaders_in_reach(live: Live) -> tuple[Loader, ...]:
    """Those being iterated first, from the innermost frame outwards; then those that the failed statement uses."""
    return tuple(found.loader for found in live_loaders(live))


def live_loaders(live: Live) -> list[LiveLoader]:
    """The same, each with its dataset and options, which must not be kept."""
    if (loader_class := library_class("torch.utils.data", "DataLoader")) is None:
        return []
    variables = [(name, value) for name, value in live.namespace.items() if not name.startswith("_")]
    used = _loaders_under([(name, value) for name, value in variables if name in live.evidence.uses])
    everywhere = _loaders_under(variables)
    names = {id(value): path for path, value in (*used, *everywhere)}
    local = _loaders_under([item for frame, _ in live.frames for item in _locals(live, frame)])
    known = [value for _, value in (*local, *used)]

    found: dict[int, LiveLoader] = {}

    def add(value: object, **facts: Any) -> None:
        first = found.get(id(value)) or _describe(_options(value), names.get(id(value)))
        facts["written_at"] = first.loader.written_at or facts.get("written_at")
        found[id(value)] = first._replace(loader=replace(first.loader, **facts))

    fetching = _fetching(live, [*known, *(value for _, value in everywhere)])
    if fetching is not None:
        add(fetching, iterated=True, fetching=True)
    for frame, node in _iterated_expressions(live):
        assert frame.cell
        where, value = (frame.cell, Span.of(node)), live.resolve(node, frame)
        if is_a(value, "tqdm.tqdm"):
            value = attribute(value, "iterable")
        if is_a(value, LOADER):
            add(value, iterated=True, written_at=where)
        elif isinstance(node, ast.Call) and live.resolve(node.func, frame) is loader_class:
            if is_a(fetching, _ITERATOR):
                add(fetching, written_at=where)
            else:
                inline = _describe(_written_options(live, frame, node), None)
                found[id(node)] = inline._replace(loader=replace(inline.loader, iterated=True, written_at=where))
    for value in known:
        add(value)
    return list(found.values())


def construction(evidence: Evidence, loader: Loader) -> Maker | None:
    """The `DataLoader(...)` call that made the loader, if there is just one that can have.

    A call in a function or a comprehension may make other loaders too.
    """
    traced: list[Maker] = []
    if loader.name:
        traced = makers(evidence.cells, loader.name, evidence.site)
    elif loader.written_at and (parsed := parse(loader.written_at[0])):
        node = parsed.node_at(loader.written_at[1])
        traced = makers_of(evidence.cells, parsed, node, evidence.site) if isinstance(node, ast.expr) else []
    candidates = [maker for maker in traced if _makes_loader(evidence, maker.call)]
    if not candidates and not loader.name:
        candidates = list(dict.fromkeys(_loader_calls_in_reach(evidence)))
    fitting = [maker for maker in candidates if _fits(maker.call, loader)]
    return fitting[0] if len(fitting) == 1 else None


def argument(call: ast.Call, option: str) -> ast.expr | None:
    """What a `DataLoader(...)` call gives for an option, by keyword or by position."""
    if given := keyword(call, option):
        return given.value
    if any(isinstance(node, ast.Starred) for node in call.args):
        return None
    return dict(zip(_POSITIONAL, call.args, strict=False)).get(option)


def _loaders_under(roots: list[tuple[str, object]]) -> list[tuple[str, object]]:
    return [(path, value) for path, value in nearby(roots) if is_a(value, LOADER)]


def _locals(live: Live, frame: Frame) -> list[tuple[str, object]]:
    names = [] if frame.function == "<module>" else filter(str.isidentifier, frame.values)
    wanted = (name for name in names if frame.is_users or frame.values[name].kind == "loader")
    return [(name, live.resolve(name, frame)) for name in wanted]


def _fetching(live: Live, known: list[object]) -> object | None:
    """The loader out of which the failure came or, if that is gone, its iterator."""
    inside = (frame for frame, _ in live.frames if frame.module.startswith("torch.utils.data"))
    owners = [live.resolve("self", frame) for frame in inside]
    if (loader := next((owner for owner in owners if is_a(owner, LOADER)), None)) is not None:
        return loader
    if (iterator := next((owner for owner in owners if is_a(owner, _ITERATOR)), None)) is None:
        return None
    sampler = attribute(iterator, "_index_sampler")
    same = (one for one in known if any(sampler is attribute(one, name) for name in ("batch_sampler", "sampler")))
    return next(same, iterator)


def _iterated_expressions(live: Live) -> Iterator[tuple[Frame, ast.expr]]:
    """Every part of what the loops around each failing line run over, so that `enumerate(tqdm(loader))` counts."""
    for frame, _ in reversed(live.frames):
        if (parsed := frame.parsed) and (node := frame.node):
            for source in _loop_sources(parsed, node):
                yield from ((frame, part) for part in ast.walk(source) if isinstance(part, ast.expr))


def _loop_sources(parsed: ParsedCell, node: ast.AST) -> Iterator[ast.expr]:
    for around in (node, *parsed.ancestors(node)):
        if isinstance(around, ast.For):
            yield around.iter
        elif isinstance(around, Comprehension):
            yield from (generator.iter for generator in around.generators)
        elif isinstance(around, ast.Call) and last_name(around) in ("next", "iter", "list"):
            yield from around.args[:1]


def _options(value: object) -> Mapping[str, Any]:
    own = instance_dict(value)
    if is_a(value, LOADER):
        return own | {"multiprocessing_context": own.get("_DataLoader__multiprocessing_context")}
    options = {name.removeprefix("_"): option for name, option in own.items()}
    sampler, workers = options.get("index_sampler"), options.get("workers") or [None]
    batched = options.get("auto_collation")
    return options | {
        "batch_sampler": sampler if batched else None,
        "batch_size": attribute(sampler, "batch_size") if batched else None,
        "multiprocessing_context": attribute(type(workers[0]), "_start_method"),
    }


def _written_options(live: Live, frame: Frame, call: ast.Call) -> Mapping[str, Any]:
    """An inline loader is gone once its loop has failed, but its arguments can still be read."""
    given = {name: argument(call, name) for name in (*_POSITIONAL, "prefetch_factor", "persistent_workers")}
    options = {name: live.resolve(node, frame) for name, node in given.items() if node}
    spread = [live.resolve(given.value, frame) for given in call.keywords if given.arg is None]
    for more in spread:
        options |= more if type(more) is dict else {}
    return {"batch_size": None if "batch_sampler" in options else 1, "prefetch_factor": 2} | options


def _describe(options: Mapping[str, Any], name: str | None) -> LiveLoader:
    dataset, workers = options.get("dataset", MISSING), _count(options.get("num_workers")) or 0
    batch_size, iterable = _count(options.get("batch_size")), is_a(dataset, "torch.utils.data.IterableDataset")
    loader = Loader(
        name=name,
        batch_size=batch_size,
        workers=workers,
        prefetch=_count(options.get("prefetch_factor")) if workers else None,
        start_method=_start_method(options.get("multiprocessing_context")) if workers else None,
        length=None if iterable else _length(dataset),
        custom_batch_sampler=batch_size is None and options.get("batch_sampler") is not None,
        iterable=iterable,
        dataset_type="" if dataset is MISSING else class_name(type(dataset)),
        persistent=options.get("persistent_workers") is True,
    )
    return LiveLoader(loader, dataset, options)


def _count(value: Any) -> int | None:
    return int(value) if is_a(value, int, "numpy.integer") else None


def _length(dataset: Any) -> int | None:
    with suppress(Exception):  # this is the user's code, but the sampler calls it for every epoch too
        return len(dataset)
    return None


def _start_method(context: object) -> str:
    if type(name := context if type(context) is str else attribute(context, "_name")) is str:
        return name
    multiprocessing = sys.modules["multiprocessing"]
    return str(multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0])


def _makes_loader(evidence: Evidence, call: ast.Call) -> bool:
    name = last_name(call)
    imports = (parse(cell) for cell in evidence.cells if f"DataLoader as {name}" in cell.source)
    return name == "DataLoader" or any(imports)


def _loader_calls_in_reach(evidence: Evidence) -> Iterator[Maker]:
    if (site := evidence.site) is None:
        return
    definitions = reached(evidence.cells, [site.statement], evidence.uses).values()
    for parsed, statement in (site, *filter(None, definitions)):
        yield from (Maker(parsed, call) for call in calls(statement) if _makes_loader(evidence, call))


def _fits(call: ast.Call, loader: Loader) -> bool:
    """Whether the literals in the call agree with the live loader."""
    wanted = {"batch_size": loader.batch_size, "num_workers": loader.workers}
    given = {option: argument(call, option) for option in wanted}
    return all(node.value == wanted[option] for option, node in given.items() if isinstance(node, ast.Constant))
