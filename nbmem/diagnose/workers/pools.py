"""The joblib or concurrent.futures pool that a failure came out of."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Frame
from nbmem.diagnose.workers.behaviour import draws_random_numbers, names_used
from nbmem.holders.passive import MISSING, attribute, class_name, is_a
from nbmem.records import Cell
from nbmem.source.editing import keyword
from nbmem.source.makers import makers_of
from nbmem.source.names import calls, last_name, root_name
from nbmem.source.parsing import ParsedCell, Span

# Each pool's class, with its argument for the number of workers and the attribute that keeps it.
_POOLS = {
    "concurrent.futures.process.ProcessPoolExecutor": ("max_workers", "_max_workers"),
    "multiprocessing.pool.Pool": ("processes", "_processes"),
}
_MAKERS = ("ProcessPoolExecutor", "Pool")


@dataclass(frozen=True)
class Pool:
    label: str  # its variable, or the function or class that started it
    option: str  # "n_jobs", "max_workers" or "processes"
    workers: int
    draws: bool  # its tasks may draw random numbers
    made_at: tuple[Cell, Span] | None = None  # the call that sets the number
    holder: str | None = None  # the variable of an estimator, or of a pool, that an earlier statement made


def pool_in_reach(live: Live) -> Pool | None:
    jobs = _joblib_workers(live)
    for frame, _ in reversed(live.frames):
        if (parsed := frame.parsed) and (node := frame.node):
            found = _joblib(live, frame, parsed, node, jobs) if jobs else _executor(live, frame, parsed, node)
            if found:
                return found
    return Pool("joblib", "n_jobs", jobs, _draws(live)) if jobs else None


def _joblib_workers(live: Live) -> int:
    owners = (live.resolve("self", frame) for frame, _ in live.frames if frame.module == "joblib.parallel")
    parallel = next((owner for owner in owners if is_a(owner, "joblib.parallel.Parallel")), None)
    if parallel is None or "Threading" in class_name(type(attribute(parallel, "_backend"))):
        return 0
    counts = (attribute(parallel, name) for name in ("_cached_effective_n_jobs", "n_jobs"))
    return next((count for count in counts if type(count) is int and count > 1), 0)


def _joblib(live: Live, frame: Frame, parsed: ParsedCell, node: ast.AST, jobs: int) -> Pool | None:
    for call in calls(node):
        if keyword(call, "n_jobs") or (last_name(call) == "Parallel" and call.args):
            return Pool(last_name(call), "n_jobs", jobs, _draws(live), (parsed.cell, Span.of(call)))
    for path in _paths(node):
        if type(asked := attribute(live.resolve(path, frame), "n_jobs")) is int and asked != 1:
            return _made_earlier(live, frame, path, Pool(ast.unparse(path), "n_jobs", jobs, _draws(live)))
    return None


def _executor(live: Live, frame: Frame, parsed: ParsedCell, node: ast.AST) -> Pool | None:
    blocks = [block for block in (node, *parsed.ancestors(node)) if isinstance(block, ast.With)]
    opened = {item.optional_vars: item.context_expr for block in blocks for item in block.items if item.optional_vars}
    for path in (*opened, *_paths(parsed.scope_of(node))):
        value = live.resolve(path, frame)
        for kind, (option, kept_as) in _POOLS.items():
            if is_a(value, kind) and "Thread" not in class_name(type(value)):
                name, workers, maker = ast.unparse(path), attribute(value, kept_as), opened.get(path)
                if isinstance(maker, ast.Call) and _makes_pool(live, maker):
                    return Pool(name, option, workers, _draws(live), (parsed.cell, Span.of(maker)))
                return _made_earlier(live, frame, path, Pool(name, option, workers, _draws(live)))
    return None


def _made_earlier(live: Live, frame: Frame, path: ast.expr, pool: Pool) -> Pool:
    assert frame.parsed
    found = makers_of(live.evidence.cells, frame.parsed, path, live.evidence.site)
    sets_number = [one for one in found if keyword(one.call, pool.option) or _makes_pool(live, one.call)]
    made_at = (sets_number[0].parsed.cell, Span.of(sets_number[0].call)) if len(sets_number) == 1 else None
    value = live.resolve(path, frame)
    named = (name for name in (pool.label, *live.evidence.uses) if live.resolve(name) is value is not MISSING)
    return Pool(pool.label, pool.option, pool.workers, pool.draws, made_at, next(named, None))


def _makes_pool(live: Live, call: ast.Call) -> bool:
    maker = live.resolve(call.func)
    return (class_name(maker) if isinstance(maker, type) else last_name(call)) in _MAKERS


def _paths(code: ast.AST) -> Iterator[ast.expr]:
    return (node for node in ast.walk(code) if isinstance(node, ast.expr) and root_name(node))


def _draws(live: Live) -> bool:
    uses = live.evidence.uses
    return draws_random_numbers(uses | names_used(live.namespace.get(name) for name in uses))
