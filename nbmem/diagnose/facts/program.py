"""The user's code as it stood at a failure, in cells and in files. What code calls is told from the live objects."""

import ast
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from nbmem.diagnose.facts.frames import Frame, locate, users_file
from nbmem.holders.callees import callees_of, globals_in, is_users_module, members_named
from nbmem.holders.passive import class_module, class_name, instance_dict, is_a, resolve
from nbmem.records import Cell
from nbmem.source.definitions import CallSite
from nbmem.source.names import Site, global_reads, last_binding, words
from nbmem.source.notebook import Notebook
from nbmem.source.parsing import parse


class Reach(NamedTuple):
    names: frozenset[str]  # the globals that some code may read, itself or through what it calls
    code: list[Site]  # the user's functions and classes that it may run
    functions: list[FunctionType]  # the live ones, methods and hooks among them


class Program:
    def __init__(self, cell: Cell, frames: tuple[Frame, ...], notebook: Notebook, namespace: Mapping[str, Any]) -> None:
        self.cell, self.cells = cell, notebook.cells
        self._frames, self._notebook, self._namespace = frames, notebook, namespace
        self._globals = ChainMap[str, Any](namespace, *(one.globals for one in frames if one.cell))  # type: ignore[arg-type]

    def locate(self, filename: str, function: str, line: int) -> Frame | None:
        return locate(filename, function, line, self._notebook)

    @cached_property
    def top_frame(self) -> Frame | None:
        return next((one for one in self._frames if one.cell == self.cell and one.function == "<module>"), None)

    @cached_property
    def site(self) -> Site | None:
        """The top-level statement that failed, where a fix resumes; None if it cannot be told."""
        if (parsed := parse(self.cell)) is None:
            return None
        frame, body = self.top_frame, parsed.tree.body
        if frame is not None and frame.span and frame.node:
            return Site(parsed, parsed.top_level(frame.node))
        if frame is not None:
            candidates = [node for node in body if node.lineno <= frame.line <= (node.end_lineno or 0)]
        else:
            candidates = [node for node in body if parsed.text(node).startswith("%run")] or body
        return Site(parsed, candidates[0]) if len(candidates) == 1 else None

    @cached_property
    def rest(self) -> list[ast.stmt]:
        """The failed statement, and those after it."""
        body = self.site.parsed.tree.body if self.site else []
        return body[body.index(self.site.statement) :] if self.site else []

    @cached_property
    def ahead(self) -> Reach:
        """What the rest of the cell may read and run, also through the methods and hooks of its objects."""
        parsed = self.site and self.site.parsed
        opaque = [parsed.text(node) for node in self.rest if parsed.is_magic(node)] if parsed else [self.cell.source]
        running = [
            Site(frame.parsed, frame.parsed.top_level(frame.node))
            for frame in self._frames
            if frame.parsed and frame.node and frame is not self.top_frame
        ]
        in_cells = [site.statement for site in running if not site.parsed.cell.path]
        # A model that no variable of the cell names may still be running, with its hooks.
        models = [own for frame in self._frames if is_a(own := frame.instance, "torch.nn.Module")]
        found = self._reach([*self.rest, *in_cells], set().union(*map(words, opaque)), models[:1], True)
        return found._replace(code=list(dict.fromkeys([*filter(None, [self.site]), *running, *found.code])))

    @cached_property
    def sources(self) -> tuple[Cell, ...]:
        """The files whose code the cell may run, and then the cells."""
        files = (site.parsed.cell for site in self.ahead.code if site.parsed.cell.path)
        return (*dict.fromkeys(files), *self.cells)

    @property
    def running_calls(self) -> list[CallSite]:
        return [CallSite(frame.parsed, call) for frame in self._frames if frame.parsed for call in frame.calls]

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The true name of each library function and class that goes by another."""
        return {name: own for name, value in self._globals.items() if (own := _library_name(value)) not in ("", name)}

    def lookup(self, expression: str | ast.expr) -> Any:
        """Among the globals of the notebook, and of the files that were running."""
        return resolve(expression, self._globals)

    def reached(self, nodes: Iterable[ast.AST], *, through_objects: bool = False) -> Reach:
        return self._reach(list(nodes), set(), [], through_objects)

    def with_callees(self, *nodes: ast.AST) -> list[ast.AST]:
        return [*nodes, *(site.statement for site in self.reached(nodes).code)]

    def definition(self, callee: ast.expr) -> Site | None:
        """The user's top-level function or class that an expression stands for."""
        found = callees_of([self.lookup(callee)])
        named = (one for one in found[:2] if one.__qualname__.isidentifier())
        return next(map(self.definition_of, named), None)

    def definition_of(self, code: FunctionType | type) -> Site | None:
        """The top-level statement that holds the source of a live function or class."""
        name = code.__qualname__.partition(".")[0]
        if isinstance(code, type):
            file = users_file(instance_dict(sys.modules.get(class_module(code))).get("__file__"))
        elif name.isidentifier():
            file = users_file(code.__code__.co_filename)
        else:
            frame = locate(code.__code__.co_filename, name, code.__code__.co_firstlineno, self._notebook)
            return (
                Site(frame.parsed, frame.parsed.top_level(frame.node))
                if frame and frame.parsed and frame.node
                else None
            )
        return (file and last_binding([file], name)) or last_binding(self.cells, name, self.site)

    def _reach(self, nodes: list[ast.AST], names: set[str], objects: list[object], through_objects: bool) -> Reach:
        names = names.union(*map(global_reads, nodes))
        members = {node.attr for code in nodes for node in ast.walk(code) if isinstance(node, ast.Attribute)}
        named = (
            member for name in names if name in self._globals for member in members_named(self._globals[name], members)
        )
        callees = callees_of([*objects, *named], through_objects=through_objects)
        functions = [one for one in callees if isinstance(one, FunctionType)]
        names = names.union(*(globals_in(one.__code__) for one in functions if one.__globals__ is self._namespace))
        return Reach(frozenset(names), list(dict.fromkeys(filter(None, map(self.definition_of, callees)))), functions)


def _library_name(value: Any) -> str:
    if is_a(value, type):
        return "" if is_users_module(class_module(value)) else class_name(value)
    if is_a(value, BuiltinFunctionType, "numpy.ufunc"):
        return str(value.__name__)
    function = value if type(value) is FunctionType else instance_dict(value).get("__wrapped__")
    if is_a(function, FunctionType, BuiltinFunctionType) and not is_users_module(function.__module__):
        return function.__name__ if "<" not in function.__qualname__ else ""  # type: ignore[union-attr]
    return ""
