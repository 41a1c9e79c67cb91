"""Where a value was made: back through variables, keys, attributes, parameters and returns, to a literal or a call."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from nbmem.records import Cell
from nbmem.source.editing import keyword
from nbmem.source.names import Site, bound_names, calls, is_from, last_name, local_names, mentions, walk_scope
from nbmem.source.parsing import Function, ParsedCell, parse
from nbmem.source.paths import Steps, parts_of, path_steps, stored_at

_DEEPEST = 12


class CallSite(NamedTuple):
    parsed: ParsedCell
    call: ast.Call


class Program(Protocol):
    """The user's code as it stood at a failure."""

    @property
    def cells(self) -> Sequence[Cell]: ...

    @property
    def site(self) -> Site | None:
        """The statement that failed. What follows it never ran."""

    @property
    def running_calls(self) -> Sequence[CallSite]: ...

    def definition(self, callee: ast.expr) -> Site | None:
        """The user's function or class that the expression stands for."""


class Link(NamedTuple):
    """An expression that has the value."""

    parsed: ParsedCell
    node: ast.expr
    variable: str = ""  # the notebook's own path to what it reads: "CFG['eval']['batch_size']"
    default_of: tuple[ParsedCell, ast.Call, str] | None = None  # the call that relies on this default, and its name
    spreads_lack_it: bool = False  # that argument is known not to be among the call's `**options`


Links = tuple[Link, ...]


class Trail(NamedTuple):
    """From a use of a value back towards the place where it is made."""

    links: Links
    complete: bool = True  # otherwise the last link reads a value from outside the source, or from a loop

    @property
    def names(self) -> list[str]:
        """The user's names for the setting, the original first."""
        named = (link for link in reversed(self.links) if path_steps(link.node))
        return list(dict.fromkeys(link.variable or ast.unparse(link.node) for link in named))


def makers(program: Program, path: str) -> list[CallSite]:
    """The library calls that may have made the global `loaders['train']`."""
    parsed = parse(Cell(path))
    node = getattr(parsed.tree.body[0], "value", None) if parsed and parsed.tree.body else None
    return makers_of(program, parsed, node) if parsed and node else []


def makers_of(program: Program, parsed: ParsedCell, node: ast.expr) -> list[CallSite]:
    """The same for an expression in the source, which may name locals."""
    tracer = Tracer(program)
    ends = (trail.links[-1] for trail in tracer.trails(parsed, node) if trail.complete)
    found = (CallSite(end.parsed, end.node) for end in ends if isinstance(end.node, ast.Call))
    return [maker for maker in dict.fromkeys(found) if not any(tracer.returned(maker.call))]


def argument_for(function: Function, call: ast.Call, name: str, is_method: bool) -> ast.expr | None:
    if given := keyword(call, name):
        return given.value
    names = [parameter.arg for parameter in (*function.args.posonlyargs, *function.args.args)][is_method:]
    if any(isinstance(node, ast.Starred) for node in call.args):
        return None
    return dict(zip(names, call.args, strict=False)).get(name)


def default_for(function: Function, name: str) -> ast.expr | None:
    given = function.args
    positional = zip(reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False)
    pairs = (*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True))
    return next((default for parameter, default in pairs if parameter.arg == name), None)


class Tracer:
    """A subclass that knows the live value can rule trails out, through the first three methods."""

    def __init__(self, program: Program, made: str = "") -> None:
        """`made` names the variable that the value went into, which tells the calls of a factory apart."""
        self._program, self._made = program, made

    def may_be(self, constant: object) -> bool:
        return True

    def variable_at(self, path: Steps) -> str | None:
        """The path as code; None if it does not hold the value now."""
        return ""

    def instances(self, name: str) -> Sequence[str]:
        """The variables that hold an instance of the class."""
        return ()

    def trails(
        self, parsed: ParsedCell, node: ast.expr, steps: Steps = (), links: Links = (), depth: int = 0
    ) -> Iterator[Trail]:
        """The ways in which `node`, followed by the keys and attributes in `steps`, may have got its value."""
        if depth > _DEEPEST or (isinstance(node, ast.Constant) and (steps or not self.may_be(node.value))):
            return
        links, depth = links if steps else (*links, Link(parsed, node)), depth + 1
        if path := path_steps(node):
            yield from self._of_path(parsed, node, (*path, *steps), links, depth)
            yield Trail(links, complete=False)
            return
        if not steps:
            yield Trail(links)
        owner = self._program.definition(node.func) if isinstance(node, ast.Call) else None
        if isinstance(node, ast.Call) and owner and isinstance(owner.statement, Function):
            for home, value in self.returned(node):
                yield from self.trails(home, value, steps, links, depth)
        elif isinstance(node, ast.Call) and owner and steps:
            yield from self._of_instance(CallSite(parsed, node), owner, steps, links, depth)
        else:
            for value, rest in parts_of(node, steps):
                yield from self.trails(parsed, value, rest, links, depth)

    def returned(self, call: ast.Call) -> Iterator[tuple[ParsedCell, ast.expr]]:
        """What one of the user's functions may return."""
        if (site := self._program.definition(call.func)) and isinstance(site.statement, Function):
            nodes = (node for statement in site.statement.body for node in walk_scope(statement))
            yield from ((site.parsed, node.value) for node in nodes if isinstance(node, ast.Return) and node.value)

    def _of_path(self, parsed: ParsedCell, node: ast.expr, path: Steps, links: Links, depth: int) -> Iterator[Trail]:
        function, name = parsed.function_of(node), str(path[0])
        while function and (name not in local_names(function) or node in ast.walk(function.args)):
            function = parsed.function_of(function)
        if function is None:
            yield from self._of_global(parsed.cell, path, links, depth)
            return
        body = function.body
        if name == "self" and isinstance(owner := parsed.parent(function), ast.ClassDef):
            for instance in self.instances(owner.name):
                yield from self._of_global(Cell(""), (instance, *path[1:]), links, depth)
            body = [] if self.instances(owner.name) else _method_bodies(owner)
        for value, rest in (assigned := list(stored_at(body, path))):
            yield from self.trails(parsed, value, rest, links, depth)
        if not assigned and name != "self" and name not in bound_names(*body):
            for caller in self._callers(parsed, function):
                yield from self._of_parameter(parsed, function, caller, path, links, depth)

    def _of_global(self, home: Cell, path: Steps, links: Links, depth: int) -> Iterator[Trail]:
        """A file has globals of its own."""
        if (variable := "" if home.path else self.variable_at(path)) is None:
            return
        links, failed = (*links[:-1], links[-1]._replace(variable=links[-1].variable or variable)), self._program.site
        for site in mentions([home] if home.path else self._program.cells, str(path[0])):
            if is_from(site, failed) and site != failed:
                continue
            if isinstance(site.statement, ast.ClassDef) and site.statement.name == path[0]:
                assigned = list(stored_at(site.statement.body, path[1:]))
            else:
                assigned = list(stored_at([site.statement], path))
            for value, rest in assigned:
                yield from self.trails(site.parsed, value, rest, links, depth)
            if assigned or path[0] in bound_names(site.statement):
                break
        yield Trail(links, complete=False)

    def _of_instance(self, made: CallSite, owner: Site, steps: Steps, links: Links, depth: int) -> Iterator[Trail]:
        """An attribute of what one of the user's classes makes."""
        if not isinstance(cls := owner.statement, ast.ClassDef):
            return
        init = next((node for node in cls.body if isinstance(node, Function) and node.name == "__init__"), None)
        if init and steps[0] == "hparams":  # Lightning copies the arguments there
            yield from self._of_parameter(owner.parsed, init, made, steps[1:], links, depth)
        for value, rest in stored_at(_method_bodies(cls), ("self", *steps)):
            path = (*path_steps(value), *rest)
            if init and path_steps(value) and owner.parsed.function_of(value) is init and path[0] in local_names(init):
                yield from self._of_parameter(owner.parsed, init, made, path, links, depth)
            else:
                yield from self.trails(owner.parsed, value, rest, links, depth)
        if init is None:
            fields = [ast.unparse(node.target) for node in cls.body if isinstance(node, ast.AnnAssign)]
            given = [
                (value, steps[1:]) for name, value in zip(fields, made.call.args, strict=False) if name == steps[0]
            ]
            for value, rest in (*given, *parts_of(made.call, steps)):
                yield from self.trails(made.parsed, value, rest, links, depth)
        for value, rest in stored_at(cls.body, steps):
            yield from self.trails(owner.parsed, value, rest, links, depth)

    def _of_parameter(
        self, parsed: ParsedCell, function: Function, caller: CallSite, path: Steps, links: Links, depth: int
    ) -> Iterator[Trail]:
        name, is_method = str(path[0]), isinstance(parsed.parent(function), ast.ClassDef)
        if given := argument_for(function, caller.call, name, is_method):
            yield from self.trails(caller.parsed, given, path[1:], links, depth)
            return
        for spread in (given.value for given in caller.call.keywords if given.arg is None):
            yield from self.trails(caller.parsed, spread, path, links, depth)
        if (default := default_for(function, name)) and path[1:]:
            yield from self.trails(parsed, default, path[1:], links, depth)
        elif default and (not isinstance(default, ast.Constant) or self.may_be(default.value)):
            # A default was evaluated when the function was defined, so the trail ends here whatever it names.
            yield Trail((*links, Link(parsed, default, default_of=(*caller, name))))

    def _callers(self, parsed: ParsedCell, function: Function) -> list[CallSite]:
        """The call that is running or else those that may have run, the likeliest first."""
        owner = parsed.parent(function)
        name = owner.name if function.name == "__init__" and isinstance(owner, ast.ClassDef) else function.name
        if running := [one for one in self._program.running_calls if last_name(one.call) == name]:
            return running[-1:]
        cells = [*self._program.cells, *([parsed.cell] if parsed.cell.path else [])]
        homes = (parse(cell) for cell in reversed(cells) if name in cell.source)
        found = [CallSite(home, call) for home in homes if home for call in reversed(calls(home.tree, name))]
        return sorted(found, key=lambda one: self._made not in bound_names(one.parsed.top_level(one.call)))


def _method_bodies(owner: ast.ClassDef) -> list[ast.stmt]:
    return [statement for method in owner.body if isinstance(method, Function) for statement in method.body]


def reads_of(link: Link, cells: Sequence[Cell]) -> list[Link]:
    """The other expressions that read what this link reads, leaving out those that only print it."""
    path = path_steps(link.node)
    function = link.parsed.function_of(link.node)
    if len(path) == 1 and function and path[0] in local_names(function):
        found = [Link(link.parsed, node) for node in ast.walk(function) if isinstance(node, ast.Name)]
    else:
        reading = (parse(cell) for cell in cells if path and str(path[-1]) in cell.source)
        found = [Link(parsed, node) for parsed in filter(None, reading) for node in _global_reads(parsed, path)]
    return [
        other
        for other in found
        if isinstance(getattr(other.node, "ctx", None), ast.Load)
        and path_steps(other.node)[len(path) > 1 :] == path[len(path) > 1 :]
        and (other.parsed.cell, other.parsed.start(other.node)) != (link.parsed.cell, link.parsed.start(link.node))
        and not _is_printed(other)
    ]


def _global_reads(parsed: ParsedCell, path: Steps) -> Iterator[ast.expr]:
    for node in ast.walk(parsed.tree):
        if isinstance(node, ast.Attribute | ast.Subscript):
            yield node
        elif isinstance(node, ast.Name) and node.id == path[0]:
            function = parsed.function_of(node)
            if function is None or node.id not in local_names(function) or node in walk_scope(function.args):
                yield node


def _is_printed(link: Link) -> bool:
    around = link.parsed.ancestors(link.node)
    return any(isinstance(node, ast.JoinedStr) or last_name(node) == "print" for node in around)
