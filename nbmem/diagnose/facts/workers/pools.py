"""The joblib or concurrent.futures pool that a failure came out of."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from nbmem.diagnose.facts.frames import Frame, Path
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.holders.passive import MISSING, attribute, class_name, is_a
from nbmem.source.definitions import CallSite, makers_of
from nbmem.source.editing import keyword
from nbmem.source.names import calls, last_name
from nbmem.source.parsing import ParsedCell

# Each pool's class, with its argument for the number of workers and the attribute that keeps it.
_POOLS = {
    "concurrent.futures.process.ProcessPoolExecutor": ("max_workers", "_max_workers"),
    "multiprocessing.pool.Pool": ("processes", "_processes"),
}
_MAKERS = ("ProcessPoolExecutor", "Pool")


class ProcessPool(NamedTuple):
    label: str  # its variable, or the function or class that started it
    option: str  # "n_jobs", "max_workers" or "processes"
    workers: int
    made_at: CallSite | None = None  # the call that sets the number
    holder: str | None = None  # the variable of an estimator, or of a pool, that an earlier statement made


@once
def pool_in_reach(scene: Scene) -> ProcessPool | None:
    jobs = _joblib_workers(scene)
    for frame in reversed(scene.own_frames):
        if (parsed := frame.parsed) and (node := frame.node):
            found = _joblib(scene, frame, parsed, node, jobs) if jobs else _executor(scene, frame, parsed, node)
            if found:
                return found
    return ProcessPool("joblib", "n_jobs", jobs) if jobs else None


def _joblib_workers(scene: Scene) -> int:
    owners = (frame.locals.get("self") for frame in scene.frames if frame.module == "joblib.parallel")
    parallel = next((owner for owner in owners if is_a(owner, "joblib.parallel.Parallel")), None)
    if parallel is None or "Threading" in class_name(type(attribute(parallel, "_backend"))):
        return 0
    counts = (attribute(parallel, name) for name in ("_cached_effective_n_jobs", "n_jobs"))
    return next((count for count in counts if type(count) is int and count > 1), 0)


def _joblib(scene: Scene, frame: Frame, parsed: ParsedCell, node: ast.AST, jobs: int) -> ProcessPool | None:
    for call in calls(node):
        if keyword(call, "n_jobs") or (last_name(call) == "Parallel" and call.args):
            return ProcessPool(last_name(call), "n_jobs", jobs, CallSite(parsed, call))
    for path in _paths(node):
        if type(asked := attribute(frame.evaluate(path), "n_jobs")) is int and asked != 1:
            return _made_earlier(scene, frame, path, ProcessPool(ast.unparse(path), "n_jobs", jobs))
    return None


def _executor(scene: Scene, frame: Frame, parsed: ParsedCell, node: ast.AST) -> ProcessPool | None:
    blocks = [block for block in (node, *parsed.ancestors(node)) if isinstance(block, ast.With)]
    opened = {item.optional_vars: item.context_expr for block in blocks for item in block.items if item.optional_vars}
    for path in (*opened, *_paths(parsed.scope_of(node))):
        value = frame.evaluate(path)
        for kind, (option, kept_as) in _POOLS.items():
            if is_a(value, kind) and "Thread" not in class_name(type(value)):
                pool, maker = ProcessPool(ast.unparse(path), option, attribute(value, kept_as)), opened.get(path)
                if isinstance(maker, ast.Call) and last_name(maker) in _MAKERS:
                    return pool._replace(made_at=CallSite(parsed, maker))
                return _made_earlier(scene, frame, path, pool)
    return None


def _made_earlier(scene: Scene, frame: Frame, path: ast.expr, pool: ProcessPool) -> ProcessPool:
    assert frame.parsed
    found, value = makers_of(scene.program, frame.parsed, path), frame.evaluate(path)
    sets_number = [one for one in found if keyword(one.call, pool.option) or last_name(one.call) in _MAKERS]
    named = (name for name in (pool.label, *scene.uses) if scene.program.lookup(name) is value is not MISSING)
    return pool._replace(made_at=sets_number[0] if len(sets_number) == 1 else None, holder=next(named, None))


def _paths(code: ast.AST) -> Iterator[ast.expr]:
    return (node for node in ast.walk(code) if isinstance(node, Path))
