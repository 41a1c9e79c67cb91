"""Whether what an inference loop leaves behind depends on how its rows were divided into batches."""

import ast

from nbmem.diagnose.facts.batches.failed_batch import FailedBatch
from nbmem.diagnose.facts.batches.size_source import is_taken_by_hand, moves_cursor
from nbmem.diagnose.facts.scene import Scene
from nbmem.source.names import bound_names, calls, last_name, mentions, walk_scope
from nbmem.source.parsing import Comprehension, ParsedCell

_JOINING = ("cat", "concat", "concatenate", "vstack", "hstack", "chain", "from_iterable")
_BY_ROWS = (
    "sum",
    "len",
    "size",
    "shape",
    "numel",
    "nelement",
    "bincount",
    "count_nonzero",
    "confusion_matrix",
    "tolist",
)


def depends_on_batches(scene: Scene, batch: FailedBatch) -> str | None:
    """A sentence on the first thing that does."""
    loop, frame = batch.batching.loop, batch.batching.frame
    if batch.batching.drops_last:
        return "The loader drops its last, short batch, so other rows are left out."
    if trained := _training_use(scene, batch):
        return f"`{trained}` is also used for training, which then takes more and smaller steps."
    if loop is None and not batch.framework and is_taken_by_hand(scene, batch.batching):
        return "The batch that is taken from the loader has fewer rows."
    if loop is None or frame is None or frame.parsed is None:
        return None if batch.framework or not batch.step else "Whatever is worked out for each batch changes."
    if isinstance(loop, Comprehension):
        return None if _is_joined(frame.parsed, loop) else "The result has one item for each batch."
    own = bound_names(*batch.step.statements) if batch.step else set()
    nodes = (node for node in walk_scope(loop) if not moves_cursor(node, loop))
    return next(filter(None, (_per_batch(frame.parsed, node, batch, own) for node in nodes)), None)


def _per_batch(parsed: ParsedCell, node: ast.AST, batch: FailedBatch, own: set[str]) -> str | None:
    match node:
        case ast.Break():
            return "The loop stops early, so it covers other rows."
        case ast.Yield(ast.expr()):
            return "It yields one item for each batch."
        case ast.Call(ast.Attribute(owner, "append"), [_]) if not _is_joined_later(parsed, owner):
            return f"`{parsed.text(owner)}` gets one item for each batch."
        case ast.Call(ast.Attribute(owner, "update"), [value]) if not isinstance(value, ast.Constant):
            return None if _adds_rows(value, batch) else f"`{parsed.text(owner)}` gets one value for each batch."
        case ast.AugAssign(target, _, value) if not _adds_rows(value, batch):
            return f"`{parsed.text(target)}` adds up one value for each batch."
        case ast.Assign([target], ast.BinOp(left, ast.Add(), value)) if ast.unparse(left) == ast.unparse(target):
            return None if _adds_rows(value, batch) else f"`{parsed.text(target)}` adds up one value for each batch."
        case ast.Assign([ast.Subscript(owner, ast.Name(index))], _) if index not in own and _is_counter(batch, index):
            return f"`{parsed.text(owner)}` gets one item for each batch."
    return None


def _is_counter(batch: FailedBatch, name: str) -> bool:
    frame = batch.batching.frame
    return bool(frame and name in frame.values and frame.values[name].kind == "number")


def _adds_rows(value: ast.expr, batch: FailedBatch) -> bool:
    """Whether the value counts or sums over rows: `loss.item() * len(inputs)`, `(guess == label).sum()`."""
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Div):
        return False
    if any(last_name(node) in _BY_ROWS for node in ast.walk(value)):
        return True
    known = batch.measurement.combinations if batch.measurement else {}
    return any(known.get(node.id) == "sum" for node in ast.walk(value) if isinstance(node, ast.Name))


def _is_joined(parsed: ParsedCell, node: ast.expr) -> bool:
    parent = parsed.parent(node)
    if isinstance(parent, ast.Assign):
        return _is_joined_later(parsed, parent.targets[0])
    return isinstance(parent, ast.Call) and last_name(parent) in _JOINING


def _is_joined_later(parsed: ParsedCell, container: ast.expr) -> bool:
    scope, name = parsed.function_of(container) or parsed.tree, ast.unparse(container)
    return any(name in map(ast.unparse, call.args[:1]) for call in calls(scope, *_JOINING))


def _training_use(scene: Scene, batch: FailedBatch) -> str | None:
    loader = batch.batching.loader
    if loader is None or not loader.name or not loader.name.isidentifier():
        return None
    for site in mentions(scene.cells, loader.name):
        code = scene.program.with_callees(site.statement)
        if site != scene.site and any(calls(node, "backward", "fit") for node in code):
            return loader.name
    return None
