"""Whether what an inference loop leaves behind depends on how its rows were divided into batches."""

import ast
import re

from nbmem.diagnose.batches.batching import is_taken_by_hand, moves_cursor
from nbmem.diagnose.batches.survey import Survey
from nbmem.diagnose.evidence import Evidence
from nbmem.source.names import bound_names, calls, last_name, mentions, reached, walk_scope
from nbmem.source.parsing import Comprehension, ParsedCell

_JOINING = ("cat", "concat", "concatenate", "vstack", "hstack", "chain", "from_iterable")
_BY_ROWS = re.compile(r"\b(sum|len|size|shape|numel|nelement|bincount|count_nonzero|confusion_matrix)\b")


def depends_on_batches(evidence: Evidence, survey: Survey) -> str | None:
    """A sentence on the first thing that does."""
    loop, frame = survey.batching.loop, survey.batching.frame
    if survey.batching.drops_last:
        return "The loader drops its last, short batch, so other rows are left out."
    if trained := _training_use(evidence, survey):
        return f"`{trained}` is also used for training, which then takes more and smaller steps."
    if loop is None and not survey.framework and is_taken_by_hand(evidence, survey.batching):
        return "The batch that is taken from the loader has fewer rows."
    if loop is None or frame is None or frame.parsed is None:
        return None if survey.framework or not survey.step else "Whatever is worked out for each batch changes."
    if isinstance(loop, Comprehension):
        return None if _is_joined(frame.parsed, loop) else "The result has one item for each batch."
    own = bound_names(*survey.step.statements) if survey.step else set()
    nodes = (node for node in walk_scope(loop) if not moves_cursor(node, loop))
    return next(filter(None, (_per_batch(frame.parsed, node, survey, own) for node in nodes)), None)


def _per_batch(parsed: ParsedCell, node: ast.AST, survey: Survey, own: set[str]) -> str | None:
    match node:
        case ast.Break():
            return "The loop stops early, so it covers other rows."
        case ast.Yield(ast.expr()):
            return "It yields one item for each batch."
        case ast.Call(ast.Attribute(owner, "append"), [_]) if not _is_joined_later(parsed, owner):
            return f"`{parsed.text(owner)}` gets one item for each batch."
        case ast.Call(ast.Attribute(owner, "update"), [value]) if not isinstance(value, ast.Constant):
            return None if _adds_rows(value, survey) else f"`{parsed.text(owner)}` gets one value for each batch."
        case ast.AugAssign(target, _, value) if not _adds_rows(value, survey):
            return f"`{parsed.text(target)}` adds up one value for each batch."
        case ast.Assign([target], ast.BinOp(left, ast.Add(), value)) if ast.unparse(left) == ast.unparse(target):
            return None if _adds_rows(value, survey) else f"`{parsed.text(target)}` adds up one value for each batch."
        case ast.Assign([ast.Subscript(owner, ast.Name(index))], _) if index not in own and _is_counter(survey, index):
            return f"`{parsed.text(owner)}` gets one item for each batch."
    return None


def _is_counter(survey: Survey, name: str) -> bool:
    frame = survey.batching.frame
    return bool(frame and name in frame.values and frame.values[name].kind == "number")


def _adds_rows(value: ast.expr, survey: Survey) -> bool:
    """Whether the value counts or sums over rows: `loss.item() * len(inputs)`, `(guess == label).sum()`."""
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Div):
        return False
    if _BY_ROWS.search(ast.unparse(value)) or calls(value, "tolist"):
        return True
    known = survey.measurement.combinations if survey.measurement else {}
    return any(known.get(node.id) == "sum" for node in ast.walk(value) if isinstance(node, ast.Name))


def _is_joined(parsed: ParsedCell, node: ast.expr) -> bool:
    parent = parsed.parent(node)
    if isinstance(parent, ast.Assign):
        return _is_joined_later(parsed, parent.targets[0])
    return isinstance(parent, ast.Call) and last_name(parent) in _JOINING


def _is_joined_later(parsed: ParsedCell, container: ast.expr) -> bool:
    scope, name = parsed.function_of(container) or parsed.tree, ast.unparse(container)
    return any(name in map(ast.unparse, call.args[:1]) for call in calls(scope, *_JOINING))


def _training_use(evidence: Evidence, survey: Survey) -> str | None:
    loader = survey.batching.loader
    if loader is None or not loader.name or not loader.name.isidentifier():
        return None
    for site in mentions(evidence.cells, loader.name):
        code = [site.statement, *(one.statement for one in reached(evidence.cells, [site.statement]).values() if one)]
        if site != evidence.site and any(calls(node, "backward", "fit") for node in code):
            return loader.name
    return None
