"""Ways to run the failed step's forward pass on some of its rows."""

import ast
import copy
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from nbmem.diagnose.batches.probing import OBJECTIVE, Replay
from nbmem.diagnose.batches.rows import leading_size, take
from nbmem.diagnose.batches.steps import MODES, Input, Step, only_computes, peek
from nbmem.diagnose.capture import Live
from nbmem.holders.catalog import describe
from nbmem.holders.passive import class_name, instance_dict, is_a
from nbmem.source.names import bound_names, calls, last_name, reached
from nbmem.source.parsing import Comprehension, Function

# Code that calls one of these reaches further than the probe can take back.
_LASTING = (
    "backward", "step", "zero_grad", "next", "input", "open", "save", "savez", "savefig", "dump", "write", "writerow",
    "to_csv", "add_scalar", "put", "post", "send", "display", "remove", "unlink", "system",
)  # fmt: skip
_COLLECTING = ("append", "extend", "update")


def of_step(live: Live, step: Step) -> Replay | None:
    """The user's own statements, in a copy of their scope."""
    statements, result = (step.computing, step.objective) if step.objective else _until_failure(step)
    batches = {one: peek(live, one.node, step.frame) for one in step.inputs}
    code = [*statements, *([result] if result else [])]
    if not code or not _is_harmless(live, code) or any(describe(batch).has_graph for batch in batches.values()):
        return None
    program = compile(_program(step, statements, result), "<nbmem probe>", "exec")
    running = next(running for frame, running in live.frames if frame is step.frame)
    names = bound_names(*statements) | {OBJECTIVE}
    in_loop = step.parsed.enclosing(step.statements[0], ast.For, ast.While) is not None

    def replay(part: slice) -> Mapping[str, object]:
        scope = {**running.f_globals, **running.f_locals}
        scope |= {_stand_in(one): _rows_of(one, batch, part, step.rows) for one, batch in batches.items()}
        exec(program, scope)
        results = {name: scope[name] for name in names if name in scope}
        scope.clear()
        return results | {path: field for name, value in results.items() for path, field in _fields(name, value)}

    return Replay(replay, step.rows, lingers=bool(statements) and in_loop)


def _fields(name: str, value: Any) -> Iterator[tuple[str, object]]:
    """Those that can be assigned to, as they are written: `outputs.logits`, `outputs['loss']`."""
    if is_a(value, dict):
        yield from ((f"{name}[{key!r}]", field) for key, field in dict.items(value) if type(key) is str)
    if is_a(value, dict, SimpleNamespace):
        yield from ((f"{name}.{key}", field) for key, field in instance_dict(value).items())


def of_model_call(live: Live) -> Replay | None:
    """The outermost call of a model that was running."""
    for frame, _ in live.frames:
        if frame.module == "torch.nn.modules.module" and frame.function.endswith("_call_impl"):
            model, arguments, options = (live.resolve(name, frame) for name in ("self", "args", "kwargs"))
            return of_call(live, model, arguments, options)
    return None


def of_call(live: Live, function: Any, arguments: Any, options: Any) -> Replay | None:
    if not (rows := leading_size([*arguments, options])) or not is_harmless_object(live, function):
        return None

    def replay(part: slice) -> Mapping[str, object]:
        output = function(*(take(one, part, rows) for one in arguments), **take(options, part, rows))
        fields = dict(output) if is_a(output, dict) else {}
        return fields | {OBJECTIVE: next(iter(fields.values())) if fields else output}

    return Replay(replay, rows)


def is_harmless_object(live: Live, model: object) -> bool:
    return _is_harmless(live, [ast.Name(class_name(type(model)), ast.Load())])


def _until_failure(step: Step) -> tuple[list[ast.stmt], ast.expr | None]:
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


def _is_harmless(live: Live, code: list[Any]) -> bool:
    definitions = [site.statement for site in reached(live.evidence.cells, code).values() if site]
    return not any(calls(node, *_LASTING) for node in (*code, *_run_by_forward(definitions)))


def _run_by_forward(definitions: list[ast.stmt]) -> Iterator[ast.stmt]:
    for definition in definitions:
        if isinstance(definition, ast.ClassDef):
            methods = (node for node in definition.body if isinstance(node, Function))
            yield from (method for method in methods if method.name in ("forward", "__call__", "training_step"))
        elif isinstance(definition, Function):
            yield definition


def _program(step: Step, statements: list[ast.stmt], result: ast.expr | None) -> ast.Module:
    body = [*statements, *([ast.Assign([ast.Name(OBJECTIVE, ast.Store())], result)] if result else [])]
    for block in step.parsed.ancestors(step.statements[0]):
        if isinstance(block, ast.With):
            items = [item for item in block.items if last_name(item.context_expr) == MODES[0]]
            body = [ast.With(items, body)] if items else body
        elif isinstance(block, Function | Comprehension):
            break
    # The copy gets a stand-in wherever the original has an input.
    stand_ins: dict[int, Any] = {id(one.node): ast.Name(_stand_in(one), ast.Load()) for one in step.inputs}
    module = ast.Module(copy.deepcopy(body, stand_ins), [])
    for node in ast.walk(module):
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    return module


def _stand_in(one: Input) -> str:
    return f"<rows at {one.node.lineno}:{one.node.col_offset}>"


def _rows_of(one: Input, batch: Any, part: slice, rows: int) -> object:
    if one.form == "count":
        return part.stop - part.start
    return take(batch, slice(part.start * one.per_row, part.stop * one.per_row), rows * one.per_row)
