"""Which names code reads and binds, and where in a notebook they were bound."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from nbmem.records import Cell
from nbmem.source.parsing import Comprehension, Function, ParsedCell, parse

_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")


_true_names: ContextVar[Mapping[str, str]] = ContextVar("true_names", default=MappingProxyType({}))


class Site(NamedTuple):
    """A top-level statement, and the cell that it is in."""

    parsed: ParsedCell
    statement: ast.stmt


def words(source: str) -> set[str]:
    """Every word that could be a variable. Far cheaper than parsing, and never short of one."""
    return set(_WORD.findall(source))


def root_name(node: ast.AST) -> str | None:
    """`cfg` of `cfg.train["size"]`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


@contextmanager
def seeing_through(aliases: Mapping[str, str]) -> Iterator[None]:
    """Meanwhile `last_name` gives the live function's own name for an alias: `{"objective": "mse_loss"}`."""
    token = _true_names.set(aliases)
    try:
        yield
    finally:
        _true_names.reset(token)


def last_name(node: ast.AST) -> str:
    """`merge` of `sales.merge`, `merge` or `sales.merge(…)`; empty for other expressions."""
    node = node.func if isinstance(node, ast.Call) else node
    if isinstance(node, ast.Name):
        return _true_names.get().get(node.id, node.id)
    return node.attr if isinstance(node, ast.Attribute) else ""


def calls(node: ast.AST, *names: str) -> list[ast.Call]:
    """The calls beneath a node; if names are given, only those of functions or methods with these names."""
    return [
        found for found in ast.walk(node) if isinstance(found, ast.Call) and (not names or last_name(found) in names)
    ]


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all beneath it, in source order, without the bodies of nested definitions."""
    pending = [node]
    while pending:
        yield (current := pending.pop())
        if not isinstance(current, Function | ast.ClassDef | ast.Lambda):
            pending.extend(reversed(list(ast.iter_child_nodes(current))))


def bound_names(*statements: ast.AST) -> set[str]:
    """The names that statements bind in their own scope."""
    names: set[str] = set()
    private: set[ast.AST] = set()
    for node in (node for statement in statements for node in walk_scope(statement)):
        if isinstance(node, Comprehension):
            private.update(name for generator in node.generators for name in ast.walk(generator.target))
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            names.add(node.id)
        elif isinstance(node, Function | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def local_names(function: Function) -> set[str]:
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    declared = {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}
    return (parameters | bound_names(*function.body)) - declared


def global_reads(node: ast.AST) -> set[str]:
    """The names that a top-level statement reads from the namespace, also in the functions that it defines."""
    names: set[str] = set()
    for found in walk_scope(node):
        if isinstance(found, Function):
            names.update(*map(global_reads, [*found.decorator_list, found.args]))
            names |= set().union(*map(global_reads, found.body)) - local_names(found)
        elif isinstance(found, ast.ClassDef | ast.Lambda):
            names.update(*map(global_reads, ast.iter_child_nodes(found)))
        elif isinstance(found, ast.Name) and not isinstance(found.ctx, ast.Store):
            names.add(found.id)
        elif isinstance(found, ast.AugAssign) and isinstance(found.target, ast.Name):
            names.add(found.target.id)
    return names


def mentions(cells: Sequence[Cell], name: str) -> Iterator[Site]:
    """The top-level statements in which a name appears, the latest first."""
    for cell in reversed(cells):
        if name in cell.source and (parsed := parse(cell)):
            yield from (Site(parsed, statement) for statement in reversed(_by_word(parsed).get(name, [])))


@lru_cache(maxsize=256)
def _by_word(parsed: ParsedCell) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for statement in parsed.tree.body:
        for word in words(parsed.text(statement)):
            found.setdefault(word, []).append(statement)
    return found


def last_binding(cells: Sequence[Cell], name: str, before: Site | None = None) -> Site | None:
    """The latest top-level statement that binds a name. Statements from `before` on, in its cell, never ran."""
    for site in mentions(cells, name):
        if not is_from(site, before) and name in bound_names(site.statement):
            return site
    return None


def is_from(site: Site, start: Site | None) -> bool:
    """Whether `site` is the statement `start`, or follows it in the same cell."""
    if start is None or site.parsed.cell != start.parsed.cell:
        return False
    return site.parsed.start(site.statement) >= start.parsed.start(start.statement)


def names_read(node: ast.AST) -> list[str]:
    names = (found.id for found in walk_scope(node) if isinstance(found, ast.Name) and isinstance(found.ctx, ast.Load))
    return list(dict.fromkeys(names))


def in_evaluation_order(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        yield from in_evaluation_order(child)
    if isinstance(node, ast.expr):
        yield node


def assigned_name(statement: ast.stmt) -> str | None:
    """`x` for `x = …` or `x: T = …`."""
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return None
