"""Follows a setting from where it is used, through parameters, variables, keys and attributes, to its literal."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbmem.diagnose.capture import Live
from nbmem.holders.passive import MISSING, ancestors, attribute, class_name, is_a
from nbmem.source.editing import keyword
from nbmem.source.makers import Steps, parts_of, path_steps, stored_at
from nbmem.source.names import (
    Site,
    bound_names,
    calls,
    is_from,
    last_binding,
    last_name,
    local_names,
    mentions,
    reached,
    walk_scope,
)
from nbmem.source.parsing import Function, ParsedCell, parse

_DEEPEST = 12


class Link(NamedTuple):
    """An expression that has the setting's value."""

    parsed: ParsedCell
    node: ast.expr
    variable: str = ""  # the notebook's own path to what it reads: "CFG['eval']['batch_size']"
    default_of: tuple[ParsedCell, ast.Call, str] | None = None  # the call that relies on this default, and its name
    spreads_lack_it: bool = False  # that argument is known not to be among the call's `**options`


@dataclass(frozen=True)
class Trail:
    """From the use of a setting back towards the place where it is written."""

    links: tuple[Link, ...]
    complete: bool = True  # otherwise the last link reads a value from outside the source, or from a loop

    @property
    def names(self) -> list[str]:
        """The user's names for the setting, the original first."""
        named = (link for link in reversed(self.links) if path_steps(link.node))
        return list(dict.fromkeys(link.variable or ast.unparse(link.node) for link in named))


def trace(live: Live, parsed: ParsedCell, node: ast.expr, value: object, made: str = "") -> Trail:
    """`made` names the variable that the setting went into, which tells the calls of a factory apart."""
    trails = list(_Tracer(live, value, made).follow(parsed, node, (), (), 0))
    return next((trail for trail in trails if trail.complete), trails[0] if trails else Trail((), complete=False))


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


def code_in_reach(live: Live) -> list[Site]:
    """The failed statement, and the notebook's functions and classes that it may run."""
    evidence = live.evidence
    if (site := evidence.site) is None:
        return []
    return [site, *filter(None, reached(evidence.cells, [site.statement], evidence.uses).values())]


class _Tracer:
    def __init__(self, live: Live, value: object, made: str) -> None:
        self._live, self._value, self._made = live, value, made
        self._cells, self._failed = live.evidence.cells, live.evidence.site

    def follow(
        self, parsed: ParsedCell, node: ast.expr, steps: Steps, links: tuple[Link, ...], depth: int
    ) -> Iterator[Trail]:
        """The trails by which `node`, followed by the keys and attributes in `steps`, comes to have the value."""
        if depth > _DEEPEST or (isinstance(node, ast.Constant) and (steps or node.value != self._value)):
            return

        links = links if steps else (*links, Link(parsed, node))
        if path := path_steps(node):
            yield from self._of_path(parsed, node, (*path, *steps), links, depth + 1)
            yield Trail(links, complete=False)
        elif not steps:
            yield Trail(links)
        elif isinstance(node, ast.Call) and (owner := self._class(last_name(node))):
            yield from self._of_instance(parsed, node, owner, steps, links, depth + 1)
        else:
            for value, rest in parts_of(node, steps):
                yield from self.follow(parsed, value, rest, links, depth + 1)

    def _of_path(
        self, parsed: ParsedCell, node: ast.expr, path: Steps, links: tuple[Link, ...], depth: int
    ) -> Iterator[Trail]:
        function, name = parsed.function_of(node), str(path[0])
        while function and (name not in local_names(function) or node in ast.walk(function.args)):
            function = parsed.function_of(function)
        if function is None:
            yield from self._of_global(path, links, depth)
        elif name == "self" and isinstance(owner := parsed.parent(function), ast.ClassDef):
            for instance in self._instances(owner.name):
                yield from self._of_global((instance, *path[1:]), links, depth)
        elif assigned := list(stored_at(function.body, path)):
            for value, rest in assigned:
                yield from self.follow(parsed, value, rest, links, depth)
        elif name not in bound_names(*function.body):
            for home, call in self._callers(parsed, function):
                yield from self._of_parameter(parsed, function, home, call, path, links, depth)

    def _of_global(self, path: Steps, links: tuple[Link, ...], depth: int) -> Iterator[Trail]:
        variable = self._live_path(path)
        if variable is None or not self._has_value(variable):
            return
        links = (*links[:-1], links[-1]._replace(variable=links[-1].variable or variable))
        for site in mentions(self._cells, str(path[0])):
            if is_from(site, self._failed) and site != self._failed:
                continue
            if isinstance(site.statement, ast.ClassDef) and site.statement.name == path[0]:
                assigned = list(stored_at(site.statement.body, path[1:]))
            else:
                assigned = list(stored_at([site.statement], path))
            for value, rest in assigned:
                yield from self.follow(site.parsed, value, rest, links, depth)
            if assigned or path[0] in bound_names(site.statement):
                break
        yield Trail(links, complete=False)

    def _of_instance(
        self, parsed: ParsedCell, call: ast.Call, owner: Site, steps: Steps, links: tuple[Link, ...], depth: int
    ) -> Iterator[Trail]:
        """An attribute of what one of the notebook's classes makes."""
        assert isinstance(owner.statement, ast.ClassDef)
        body = owner.statement.body
        if init := next((node for node in body if isinstance(node, Function) and node.name == "__init__"), None):
            sources = [(value, (*path_steps(value), *rest)) for value, rest in stored_at(init.body, ("self", *steps))]
            if steps[0] == "hparams":  # Lightning copies the arguments there
                yield from self._of_parameter(owner.parsed, init, parsed, call, steps[1:], links, depth)
            for value, path in sources:
                if path_steps(value) and path[0] in local_names(init):
                    yield from self._of_parameter(owner.parsed, init, parsed, call, path, links, depth)
                else:
                    yield from self.follow(owner.parsed, value, path[len(path_steps(value)) :], links, depth)
        else:
            fields = [ast.unparse(node.target) for node in body if isinstance(node, ast.AnnAssign)]
            given = [(value, steps[1:]) for name, value in zip(fields, call.args, strict=False) if name == steps[0]]
            for value, rest in (*given, *parts_of(call, steps)):
                yield from self.follow(parsed, value, rest, links, depth)
        for value, rest in stored_at(body, steps):
            yield from self.follow(owner.parsed, value, rest, links, depth)

    def _of_parameter(
        self,
        parsed: ParsedCell,
        function: Function,
        home: ParsedCell,
        call: ast.Call,
        path: Steps,
        links: tuple[Link, ...],
        depth: int,
    ) -> Iterator[Trail]:
        name, is_method = str(path[0]), isinstance(parsed.parent(function), ast.ClassDef)
        if given := argument_for(function, call, name, is_method):
            yield from self.follow(home, given, path[1:], links, depth)
            return
        for spread in (given.value for given in call.keywords if given.arg is None):
            yield from self.follow(home, spread, path, links, depth)
        if (default := default_for(function, name)) and path[1:]:
            yield from self.follow(parsed, default, path[1:], links, depth)
        elif default and (not isinstance(default, ast.Constant) or default.value == self._value):
            # A default was evaluated when the function was defined, so the trail ends here whatever it names.
            yield Trail((*links, Link(parsed, default, default_of=(home, call, name))))

    def _callers(self, parsed: ParsedCell, function: Function) -> Sequence[tuple[ParsedCell, ast.Call]]:
        """The call that is running or else those that may have run, the likeliest first."""
        owner = parsed.parent(function)
        name = owner.name if function.name == "__init__" and isinstance(owner, ast.ClassDef) else function.name
        for frame in reversed(self._live.evidence.user_frames):
            if frame.parsed and isinstance(frame.node, ast.Call) and last_name(frame.node) == name:
                return [(frame.parsed, frame.node)]
        found = [
            (home, call)
            for cell in reversed(self._cells)
            if name in cell.source and (home := parse(cell))
            for call in reversed(calls(home.tree, name))
        ]
        return sorted(found, key=lambda pair: self._made not in bound_names(pair[0].top_level(pair[1])))

    def _class(self, name: str) -> Site | None:
        site = last_binding(self._cells, name, self._failed) if name else None
        return site if site and isinstance(site.statement, ast.ClassDef) else None

    def _instances(self, name: str) -> list[str]:
        """The variables that hold an instance of a class, those whose method is running first."""
        running = {frame.values["self"].identity for frame in self._live.evidence.frames if "self" in frame.values}
        variables = self._live.evidence.variables
        found = [
            variable
            for variable in variables
            if name in map(class_name, ancestors(type(self._live.namespace.get(variable))))
        ]
        return sorted(found, key=lambda variable: variables[variable].identity not in running)

    def _live_path(self, path: Steps) -> str | None:
        """The steps as code, each as a key or an attribute according to the live objects."""
        text = str(path[0])
        for step in path[1:]:
            owner = self._live.resolve(text)
            if attribute(owner, "__dataclass_params__") is not MISSING and owner.__dataclass_params__.frozen:  # type: ignore[attr-defined]
                return None
            if is_a(owner, tuple):
                return None
            ways = (f"{text}[{step!r}]", f"{text}.{step}", f"{text}._{step}")
            if not (text := next((way for way in ways if self._live.resolve(way) is not MISSING), "")):
                return None
        return text

    def _has_value(self, variable: str) -> bool:
        found = self._live.resolve(variable)
        return is_a(found, int, str, "numpy.integer") and found == self._value


def reads_of(link: Link, live: Live) -> list[Link]:
    """The other expressions that read what this link reads, leaving out those that only print it."""
    path = path_steps(link.node)
    function = link.parsed.function_of(link.node)
    if len(path) == 1 and function and path[0] in local_names(function):
        found = [Link(link.parsed, node) for node in ast.walk(function) if isinstance(node, ast.Name)]
    else:
        cells = (parse(cell) for cell in live.evidence.cells if path and str(path[-1]) in cell.source)
        found = [Link(parsed, node) for parsed in filter(None, cells) for node in _global_reads(parsed, path)]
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
