"""Ways to run the failed step's forward pass on some of its rows."""

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from nbmem.diagnose.facts.batches.rows import leading_size, take
from nbmem.diagnose.facts.batches.steps import BatchStep, Input, only_computes
from nbmem.diagnose.facts.dry_run.measure import OBJECTIVE, Replay
from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.models.forward_pass import model_calls
from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.catalog import describe
from nbmem.holders.passive import instance_dict, is_a
from nbmem.source.names import bound_names, last_name
from nbmem.source.parsing import Function

_COLLECTING = ("append", "extend", "update")


def of_step(step: BatchStep) -> Replay | None:
    statements, result = (step.computing, step.objective) if step.objective else _until_failure(step)
    batches = {one: step.frame.evaluate(one.node) for one in step.inputs}
    in_loop = step.parsed.enclosing(step.statements[0], ast.For, ast.While) is not None
    replay = of_code(step.frame, statements, result, batches, step.rows)
    return replay and replay._replace(lingers=bool(statements) and in_loop)


def of_code(
    frame: Frame, statements: Sequence[ast.stmt], result: ast.expr | None, batches: Mapping[Input, Any], rows: int
) -> Replay | None:
    """The user's own statements and expression, in a copy of their scope, with some rows in place of each input."""
    code = [*statements, *([result] if result else [])]
    if not code or any(describe(one).has_graph for one in batches.values()):
        return None
    program = compile(_program(frame, statements, result, list(batches)), "<nbmem dry run>", "exec")
    names = bound_names(*statements) | {OBJECTIVE}

    def replay(part: slice) -> Mapping[str, object]:
        scope = {**frame.globals, **frame.locals}
        scope |= {_stand_in(one): _rows_of(one, batch, part, rows) for one, batch in batches.items()}
        exec(program, scope)
        results = {name: scope[name] for name in names if name in scope}
        scope.clear()
        return results | {path: field for name, value in results.items() for path, field in _fields(name, value)}

    return Replay(replay, rows)


def _fields(name: str, value: Any) -> Iterator[tuple[str, object]]:
    """Those that can be assigned to, as they are written: `outputs.logits`, `outputs['loss']`."""
    if is_a(value, dict):
        yield from ((f"{name}[{key!r}]", field) for key, field in dict.items(value) if type(key) is str)
    if is_a(value, dict, SimpleNamespace):
        yield from ((f"{name}.{key}", field) for key, field in instance_dict(value).items())


def of_model_call(scene: Scene) -> Replay | None:
    """The outermost call of a model that was running."""
    own = next((frame.locals for frame in model_calls(scene)), None)
    return of_call(own["self"], own["args"], own["kwargs"]) if own else None


def of_call(function: Any, arguments: Any, options: Any) -> Replay | None:
    if not (rows := leading_size([*arguments, options])):
        return None

    def replay(part: slice) -> Mapping[str, object]:
        output = function(*(take(one, part, rows) for one in arguments), **take(options, part, rows))
        fields = dict(output) if is_a(output, dict) else {}
        return fields | {OBJECTIVE: next(iter(fields.values())) if fields else output}

    return Replay(replay, rows)


def _until_failure(step: BatchStep) -> tuple[list[ast.stmt], ast.expr | None]:
    """The assignments of an inference step, and the value that it then collects or returns."""
    statements: list[ast.stmt] = []
    inside = step.parsed.enclosing(step.frame.node or step.statements[0], ast.ListComp, ast.GeneratorExp)
    if isinstance(inside, ast.ListComp | ast.GeneratorExp):
        return [], inside.elt
    for statement in step.statements:
        if only_computes(statement, bound_names(*statements)):
            statements.append(statement)
        else:
            return statements, _collected(statement)
    return statements, None


def _collected(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, method), [value])) if method in _COLLECTING:
            return value
        case ast.Assign(_, value) | ast.AugAssign(_, _, value) | ast.Return(value) | ast.Expr(ast.Yield(value)):
            return value
    return None


def _program(frame: Frame, statements: Sequence[ast.stmt], result: ast.expr | None, inputs: list[Input]) -> ast.Module:
    body = [*statements, *([ast.Assign([ast.Name(OBJECTIVE, ast.Store())], result)] if result else [])]
    for block in frame.parsed.ancestors(statements[0] if statements else result) if frame.parsed else ():  # type: ignore[arg-type]
        if isinstance(block, ast.With):
            items = [item for item in block.items if last_name(item.context_expr) == "autocast"]
            body = [ast.With(items, body)] if items else body
        elif isinstance(block, Function):
            break
    # The copy gets a stand-in wherever the original has an input.
    stand_ins: dict[int, Any] = {id(one.node): ast.Name(_stand_in(one), ast.Load()) for one in inputs}
    module = ast.Module(copy.deepcopy(body, stand_ins), [])
    for line, statement in enumerate(ast.walk(module), 1):  # each is read as its line starts, so it has its own
        for node in ast.walk(statement) if isinstance(statement, ast.stmt) else ():
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return module


def _stand_in(one: Input) -> str:
    return f"<rows at {one.node.lineno}:{one.node.col_offset}>"


def _rows_of(one: Input, batch: Any, part: slice, rows: int) -> object:
    if one.form == "count":
        return part.stop - part.start
    return take(batch, slice(part.start * one.per_row, part.stop * one.per_row), rows * one.per_row)
