"""The torch DataLoaders in reach of a failure, and the calls that made them."""

import ast
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.holders.children import nearby
from nbmem.holders.evaluation import whole_number
from nbmem.holders.passive import MISSING, attribute, instance_dict, is_a, library_class
from nbmem.source.definitions import CallSite, Tracer, makers, makers_of
from nbmem.source.editing import keyword
from nbmem.source.names import calls, last_name, mentions
from nbmem.source.parsing import Comprehension, ParsedCell
from nbmem.source.paths import Steps, path_steps, stored_at

LOADER = "torch.utils.data.DataLoader"
# accelerate's own were subclasses of it up to 0.33. Since then they wrap one, and only claim its class.
_PREPARED = ("accelerate.data_loader.DataLoaderShard", "accelerate.data_loader.DataLoaderDispatcher")
_LOADERS = (LOADER, *_PREPARED)
_ITERATOR = "torch.utils.data.dataloader._BaseDataLoaderIter"
_POSITIONAL = (
    "dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "collate_fn", "pin_memory",
    "drop_last", "timeout", "worker_init_fn", "multiprocessing_context", "generator",
)  # fmt: skip


@dataclass
class Loader:
    name: str | None  # a path from the notebook's namespace: "loaders['train']"; None for an inline or local one
    options: Mapping[str, Any]  # by the names of DataLoader's arguments
    fetching: bool = False  # the failure came out of the loader itself
    written_at: tuple[Frame, ast.expr] | None = None  # the expression by which a frame iterates over it

    @property
    def dataset(self) -> Any:
        return self.options.get("dataset", MISSING)

    @property
    def batch_size(self) -> int | None:
        """None without automatic batching, or if it cannot be told."""
        return whole_number(self.options.get("batch_size"))

    @property
    def workers(self) -> int:
        return whole_number(self.options.get("num_workers")) or 0

    @property
    def prepared(self) -> bool:
        return self.options.get("prepared") is True

    @property
    def iterable(self) -> bool:
        return is_a(self.dataset, "torch.utils.data.IterableDataset")

    @property
    def persistent(self) -> bool:
        return self.options.get("persistent_workers") is True

    @property
    def length(self) -> int | None:
        return None if self.iterable else length_of(self.dataset)

    @property
    def start_method(self) -> str:
        context = self.options.get("multiprocessing_context")
        if type(name := context if type(context) is str else attribute(context, "_name")) is str:
            return name
        multiprocessing = sys.modules["multiprocessing"]
        return str(multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0])


@once
def loaders_in_reach(scene: Scene) -> list[Loader]:
    """Those being iterated first, from the innermost frame outwards; then those that the failed statement uses."""
    if (loader_class := library_class("torch.utils.data", "DataLoader")) is None:
        return []
    used = _loaders_under(scene.used)
    everywhere = _loaders_under(item for item in scene.shell.variables().items() if not item[0].startswith("_"))
    names = {id(value): path for path, value in (*used, *everywhere)}
    own = ((frame, item) for frame in scene.own_frames for item in frame.locals.items())
    local = _loaders_under(item for frame, item in own if frame.is_users or is_a(item[1], *_LOADERS))
    known = [value for _, value in (*local, *used)]
    wrappers = {id(inner_loader(one)): one for _, one in (*everywhere, *local) if is_a(one, *_PREPARED)}
    found: dict[int, Loader] = {}

    def add(value: object, written_at: tuple[Frame, ast.expr] | None = None) -> Loader:
        value = wrappers.get(id(value), value)
        loader = found.setdefault(id(value), Loader(names.get(id(value)), options_of(value)))
        loader.written_at = loader.written_at or written_at
        return loader

    if (fetching := _fetching(scene, [*known, *(value for _, value in everywhere)])) is not None:
        add(fetching).fetching = True
    for frame, node in _iterated_expressions(scene):
        value = frame.evaluate(node)
        if is_a(value := attribute(value, "iterable") if is_a(value, "tqdm.tqdm") else value, *_LOADERS):
            add(value, (frame, node))
        elif isinstance(node, ast.Call) and frame.evaluate(node.func) is loader_class:
            if is_a(fetching, _ITERATOR):
                add(fetching, (frame, node))
            else:
                found[id(node)] = Loader(None, _written_options(frame, node), written_at=(frame, node))
    for value in known:
        add(value)
    return list(found.values())


def construction(scene: Scene, loader: Loader) -> CallSite | None:
    """The `DataLoader(...)` call that made the loader, if there is just one that can have.

    A call in a function or a comprehension may make other loaders too.
    """
    traced: list[CallSite] = []
    if loader.name and loader.prepared:
        traced = _makers_before_preparing(scene, path_steps(ast.parse(loader.name, mode="eval").body))
    elif loader.name:
        traced = makers(scene.program, loader.name)
    elif loader.written_at and (parsed := loader.written_at[0].parsed):
        traced = makers_of(scene.program, parsed, loader.written_at[1])
    candidates = [maker for maker in traced if last_name(maker.call) == "DataLoader"]
    if not candidates and not loader.name:
        code = scene.program.ahead.code
        candidates = [CallSite(parsed, call) for parsed, statement in code for call in calls(statement, "DataLoader")]
    fitting = [maker for maker in candidates if _fits(maker.call, loader)]
    return fitting[0] if len(fitting) == 1 else None


def _makers_before_preparing(scene: Scene, path: Steps) -> list[CallSite]:
    """`accelerator.prepare(...)` returns its arguments in their order, and most often to the same names."""
    for parsed, statement in mentions(scene.cells, str(path[0])) if path else ():
        for value, rest in reversed(list(stored_at([statement], path))):
            if isinstance(value, ast.Call) and last_name(value) in ("prepare", "prepare_data_loader"):
                given = dict(enumerate(value.args)).get(rest[0] if rest else 0)  # type: ignore[call-overload]
                if given is None or any(isinstance(node, ast.Starred) for node in value.args):
                    return []
                if path_steps(given) == path:
                    continue
                value, rest = given, ()
            ends = (trail.links[-1] for trail in Tracer(scene.program).trails(parsed, value, rest) if trail.complete)
            return list({CallSite(end.parsed, end.node): None for end in ends if isinstance(end.node, ast.Call)})
    return []


def inner_loader(loader: Any) -> Any:
    return instance_dict(loader).get("base_dataloader", loader) if is_a(loader, *_PREPARED) else loader


def length_of(data: Any) -> int | None:
    with suppress(Exception):  # this is the user's code, but a sampler calls it for every epoch too
        return len(data)
    return None


def argument(call: ast.Call, option: str) -> ast.expr | None:
    """What a `DataLoader(...)` call gives for an option, by keyword or by position."""
    if given := keyword(call, option):
        return given.value
    if any(isinstance(node, ast.Starred) for node in call.args):
        return None
    return dict(zip(_POSITIONAL, call.args, strict=False)).get(option)


def _loaders_under(roots: Iterable[tuple[str, object]]) -> list[tuple[str, object]]:
    return [(path, value) for path, value in nearby(roots) if is_a(value, *_LOADERS)]


def _fetching(scene: Scene, known: list[object]) -> Any:
    """The loader out of which the failure came or, if that is gone, its iterator."""
    inside = (frame for frame in scene.own_frames if frame.module.startswith("torch.utils.data"))
    owners = [frame.locals.get("self") for frame in inside]
    if (loader := next((owner for owner in owners if is_a(owner, LOADER)), None)) is not None:
        return loader
    if (iterator := next((owner for owner in owners if is_a(owner, _ITERATOR)), None)) is None:
        return None
    sampler = attribute(iterator, "_index_sampler")
    same = (
        one
        for one in known
        if any(sampler is attribute(inner_loader(one), name) for name in ("batch_sampler", "sampler"))
    )
    return next(same, iterator)


def _iterated_expressions(scene: Scene) -> Iterator[tuple[Frame, ast.expr]]:
    """Every part of what the loops around each failing line run over, so that `enumerate(tqdm(loader))` counts."""
    for frame in reversed(scene.own_frames):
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


def options_of(value: object) -> Mapping[str, Any]:
    own = instance_dict(inner_loader(value))
    if is_a(value, *_PREPARED) and is_a(batches := own.get("batch_sampler"), "torch.utils.data.BatchSampler"):
        own = own | {name: attribute(batches, name) for name in ("batch_size", "drop_last", "sampler")}
    if is_a(value, *_LOADERS):
        context = own.get("_DataLoader__multiprocessing_context")
        return own | {"multiprocessing_context": context, "prepared": is_a(value, *_PREPARED)}
    options = {name.removeprefix("_"): option for name, option in own.items()}
    sampler, workers = options.get("index_sampler"), options.get("workers") or [None]
    batched = options.get("auto_collation")
    return options | {
        "batch_sampler": sampler if batched else None,
        "batch_size": attribute(sampler, "batch_size") if batched else None,
        "multiprocessing_context": attribute(type(workers[0]), "_start_method"),
    }


def _written_options(frame: Frame, call: ast.Call) -> Mapping[str, Any]:
    """An inline loader is gone once its loop has failed, but its arguments can still be read."""
    given = {name: argument(call, name) for name in (*_POSITIONAL, "prefetch_factor", "persistent_workers")}
    options = {name: frame.evaluate(node) for name, node in given.items() if node}
    spread = [frame.evaluate(given.value) for given in call.keywords if given.arg is None]
    for more in spread:
        options |= more if type(more) is dict else {}
    return {"batch_size": None if "batch_sampler" in options else 1, "prefetch_factor": 2} | options


def _fits(call: ast.Call, loader: Loader) -> bool:
    """Whether the literals in the call agree with the live loader."""
    wanted = {"batch_size": loader.batch_size, "num_workers": loader.workers}
    given = {option: argument(call, option) for option in wanted}
    return all(node.value == wanted[option] for option, node in given.items() if isinstance(node, ast.Constant))
