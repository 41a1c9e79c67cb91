"""Follows a variable back through assignments, containers and the notebook's functions to the calls that made it."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbmem.records import Cell
from nbmem.source.names import Site, is_from, last_binding, local_names, mentions, walk_scope
from nbmem.source.parsing import Function, ParsedCell

_DEEPEST = 12
_ANY = object()  # a key that only running the code would tell

Steps = tuple[object, ...]  # attribute names and keys


class Maker(NamedTuple):
    parsed: ParsedCell
    call: ast.Call


def makers(cells: Sequence[Cell], path: str, failed: Site | None) -> list[Maker]:
    """The calls that may have made the global `loaders['train']`. What follows the `failed` statement never ran."""
    name, *steps = path_steps(ast.parse(path, mode="eval").body) or ("",)
    return list(dict.fromkeys(_Tracer(cells, failed).of_global(str(name), tuple(steps), 0)))


def makers_of(cells: Sequence[Cell], parsed: ParsedCell, node: ast.expr, failed: Site | None) -> list[Maker]:
    """The same for an expression in a cell, which may name locals."""
    return list(dict.fromkeys(_Tracer(cells, failed).of_value(parsed, node, (), 0)))


class _Tracer:
    def __init__(self, cells: Sequence[Cell], failed: Site | None) -> None:
        self._cells, self._failed = cells, failed

    def of_global(self, name: str, steps: Steps, depth: int) -> Iterator[Maker]:
        for site in mentions(self._cells, name):
            ran = site == self._failed or not is_from(site, self._failed)
            if ran and (stored := list(stored_at([site.statement], (name, *steps)))):
                for value, rest in stored:
                    yield from self.of_value(site.parsed, value, rest, depth)
                return

    def of_value(self, parsed: ParsedCell, node: ast.expr, steps: Steps, depth: int) -> Iterator[Maker]:
        if depth > _DEEPEST:
            return
        if path := path_steps(node):
            yield from self._of_name(parsed, node, (*path, *steps), depth + 1)
        elif isinstance(node, ast.Call) and (returned := list(self._returned(node, steps))):
            for home, value, rest in returned:
                yield from self.of_value(home, value, rest, depth + 1)
        elif isinstance(node, ast.Call) and not steps:
            yield Maker(parsed, node)
        else:
            for value, rest in parts_of(node, steps):
                yield from self.of_value(parsed, value, rest, depth + 1)

    def _of_name(self, parsed: ParsedCell, node: ast.expr, path: Steps, depth: int) -> Iterator[Maker]:
        function = parsed.function_of(node)
        if function is None or path[0] not in local_names(function):
            yield from self.of_global(str(path[0]), path[1:], depth)
            return
        owner = parsed.parent(function)
        scope = _method_bodies(owner) if path[0] == "self" and isinstance(owner, ast.ClassDef) else function.body
        for value, rest in stored_at(scope, path):
            yield from self.of_value(parsed, value, rest, depth)

    def _returned(self, call: ast.Call, steps: Steps) -> Iterator[tuple[ParsedCell, ast.expr, Steps]]:
        """What one of the notebook's own functions returns, or its classes store."""
        site = last_binding(self._cells, call.func.id, self._failed) if isinstance(call.func, ast.Name) else None
        if site and isinstance(site.statement, ast.ClassDef) and steps:
            for value, rest in stored_at(_method_bodies(site.statement), ("self", *steps)):
                yield site.parsed, value, rest
        elif site and isinstance(site.statement, Function):
            for node in (node for statement in site.statement.body for node in walk_scope(statement)):
                if isinstance(node, ast.Return) and node.value:
                    yield site.parsed, node.value, steps


def _method_bodies(owner: ast.ClassDef) -> list[ast.stmt]:
    return [statement for method in owner.body if isinstance(method, Function) for statement in method.body]


def path_steps(node: ast.expr) -> Steps:
    """`("loaders", "train")` for `loaders["train"]`; empty for what is not a path."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name) if start := path_steps(owner):
            return (*start, name)
        case ast.Subscript(owner, key) if start := path_steps(owner):
            return (*start, key.value if isinstance(key, ast.Constant) else _ANY)
    return ()


def _same(step: object, other: object) -> bool:
    return step is _ANY or other is _ANY or step == other


def stored_at(statements: Sequence[ast.stmt], path: Steps) -> Iterator[tuple[ast.expr, Steps]]:
    """Each value assigned to the path or to a start of it, with the steps that remain."""
    for node in (node for statement in statements for node in walk_scope(statement)):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from ((node.value, rest) for rest in _remaining(target, path))


def _remaining(target: ast.expr, path: Steps) -> Iterator[Steps]:
    if isinstance(target, ast.Tuple | ast.List):
        for index, element in enumerate(target.elts):
            yield from ((index, *rest) for rest in _remaining(element, path))
    elif (own := path_steps(target)) and len(own) <= len(path) and all(map(_same, own, path)):
        yield path[len(own) :]


def parts_of(node: ast.expr, steps: Steps) -> list[tuple[ast.expr, Steps]]:
    """The branches of a conditional, or the entries of a container that the first step may lead to."""
    entries: list[tuple[object, ast.expr]] = []
    match node:
        case ast.IfExp(_, body, orelse):
            return [(body, steps), (orelse, steps)]
        case ast.Dict(keys, values):
            entries = [(getattr(key, "value", _ANY), value) for key, value in zip(keys, values, strict=True)]
        case ast.List(elements) | ast.Tuple(elements):
            entries = list(enumerate(elements))
        case ast.DictComp(_, value) | ast.ListComp(value) | ast.GeneratorExp(value):
            entries = [(_ANY, value)]
        case ast.Call():
            entries = [(given.arg, given.value) for given in node.keywords]
    return [(value, steps[1:]) for key, value in entries if steps and _same(key, steps[0])]
