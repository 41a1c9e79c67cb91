"""Calls a method, such as `.detach()` or `.cpu()`, on the tensors that a loop keeps."""

import ast
from collections.abc import Callable, Iterator, Sequence

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.running.accumulators import Accumulator, Addition
from nbmem.diagnose.running.scopes import outside_the_model, running_scopes
from nbmem.records import Cell, Edit, Value
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import bound_names, global_reads, root_name, walk_scope

Wanted = Callable[[Value], bool]


def convert_kept(accumulators: Sequence[Accumulator], wanted: Wanted, suffix: str) -> tuple[Edit, ...]:
    """Raises UnsafeEdit unless each accumulator has something to convert, which is known to be a tensor."""
    editors: dict[Cell, Editor] = {}
    for accumulator in accumulators:
        found = [(one, node) for one in accumulator.additions for node in _tensors(one, accumulator, wanted)]
        if not found:
            raise UnsafeEdit(f"what is added to `{accumulator.name}` is not known to be a tensor")
        for addition, node in found:
            editors.setdefault(addition.parsed.cell, Editor(addition.parsed)).append_to(node, suffix)
    return tuple(editor.edit() for editor in editors.values())


def _tensors(addition: Addition, accumulator: Accumulator, wanted: Wanted) -> Iterator[ast.expr]:
    running = addition.parsed.function_of(addition.statement) is accumulator.scope.function
    lookup = accumulator.scope.value if running else lambda _: None
    alone = len(accumulator.additions) == 1 and len(addition.added) == 1
    for node in addition.added:
        parts = node.values if isinstance(node, ast.Dict) else getattr(node, "elts", None)
        if named := _named(node, lookup, wanted):
            yield from named
        elif not alone or addition.how == "calls":
            continue
        elif parts is not None and addition.how == "items" and len(parts) == len(accumulator.fields):
            yield from (part for part, field in zip(parts, accumulator.fields, strict=True) if wanted(field))
        elif parts is not None and len(parts) == 1 and accumulator.last and wanted(accumulator.last):
            yield from parts
        elif (addition.how == "items" and accumulator.last and wanted(accumulator.last)) or (
            addition.how == "builds" and wanted(accumulator.value)
        ):
            yield node


def _named(node: ast.expr, lookup: Callable[[ast.expr], Value | None], wanted: Wanted) -> list[ast.expr] | None:
    """The variables to convert, so that `loss * len(x)` keeps its form; None if some part is not known."""
    if value := lookup(node):
        return [node] if wanted(value) else []
    match node:
        case ast.Constant() | ast.Call(ast.Name("len")) | ast.Call(ast.Attribute(_, "size" | "item" | "numel")):
            return []
        case ast.Subscript(ast.Attribute(_, "shape")):
            return []
        case ast.BinOp(left, _, right):
            parts = [left, right]
        case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts):
            pass
        case _:
            return None
    found = [_named(part, lookup, wanted) for part in parts]
    return None if None in found else [inner for nodes in found for inner in nodes or ()]


def move_kept_to_cpu(
    evidence: Evidence, accumulators: Sequence[Accumulator], largest: Accumulator
) -> tuple[list[str], tuple[Edit, ...]]:
    """Moves all the loop's collections, since predictions and labels are usually compared. Raises UnsafeEdit."""

    def on_device(value: Value) -> bool:
        return value.kind == "tensor" and value.place == evidence.place

    moved = [
        one
        for one in accumulators
        if one.scope.frame is largest.scope.frame and any(map(on_device, filter(None, [one.last, *one.fields])))
    ]
    if not any(one is largest for one in moved) or (largest.finished and not largest.scope.function):
        raise UnsafeEdit("no line that will run again adds tensors to it")
    if any(one.graphs for one in moved) or _meets_the_device(moved, evidence):
        raise UnsafeEdit("the results are needed on the device")
    return [one.name for one in moved], convert_kept(moved, on_device, ".cpu()")


def _meets_the_device(moved: Sequence[Accumulator], evidence: Evidence) -> bool:
    """Whether a statement uses the collections, or what is made of them, together with something on the device."""
    names = {root_name(one.additions[0].target) for one in moved}
    adding = {addition.statement for one in moved for addition in one.additions}
    for scope in reversed(outside_the_model(running_scopes(evidence))):
        values = {**evidence.variables, **scope.values}
        body = scope.function.body if scope.function else scope.parsed.tree.body
        if scope.frame is not moved[0].scope.frame and isinstance(scope.statement, ast.Assign):
            names |= bound_names(scope.statement)
            adding.add(scope.statement)
        for statement in (node for part in body for node in walk_scope(part) if isinstance(node, ast.stmt)):
            if statement in adding or hasattr(statement, "body") or not names & (read := global_reads(statement)):
                continue
            if any(name in values and values[name].place == evidence.place for name in read - names):
                return True
            names |= bound_names(statement)
    return False
