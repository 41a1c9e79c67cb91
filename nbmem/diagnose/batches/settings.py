"""A number that the user set, and what it takes to change it both in the source and in the running kernel."""

import ast
from dataclasses import dataclass
from typing import NamedTuple

from nbmem.diagnose.batches.tracing import Link, Trail, code_in_reach, reads_of, trace
from nbmem.diagnose.capture import Live
from nbmem.source.editing import keyword
from nbmem.source.makers import Maker
from nbmem.source.names import Site, bound_names, calls, is_from, last_name
from nbmem.source.parsing import ParsedCell, parse

_ARITHMETIC = frozenset({"len", "int", "ceil", "floor", "round", "min", "max", "size"})


@dataclass(frozen=True)
class Setting:
    names: tuple[str, ...] = ()  # the user's own, the original first
    written: tuple[Link, ...] = ()  # the expressions to replace; none if the source does not hold the number
    variables: tuple[str, ...] = ()  # the live copies to set
    derived: tuple[ast.stmt, ...] = ()  # `steps = len(data) // size`, to work out again
    shared: bool = False  # other code reads it too, and changes with it under Run All


class Option(NamedTuple):
    name: str
    setting: Setting


def find_option(live: Live, maker: Maker | None, name: str, value: object, position: int | None = None) -> Option:
    """The setting behind an argument of a call, which may be leaving it to the default."""
    if maker is None:
        return Option(name, Setting())
    parsed, call = maker
    given = keyword(call, name)
    if node := given.value if given else call.args[position] if position and call.args[position:] else None:
        return Option(name, find_setting(live, parsed, node, value))
    for spread in (one.value for one in call.keywords if one.arg is None):
        if parsed.function_of(call) is None and type(options := live.resolve(spread)) is dict and name not in options:
            continue
        key = ast.copy_location(ast.Subscript(spread, ast.Constant(name), ast.Load()), spread)
        trail = trace(live, parsed, key, value)
        if trail.complete and trail.links[1:]:
            variables = tuple(link.variable for link in trail.links if link.variable)
            return Option(name, Setting(tuple(trail.names), trail.links[-1:], variables))
        return Option(name, Setting())
    return Option(name, Setting(written=(Link(parsed, call, default_of=(parsed, call, name), spreads_lack_it=True),)))


def find_setting(live: Live, parsed: ParsedCell, node: ast.expr, value: object, made: str = "") -> Setting:
    """The setting behind an expression. One that other code shares is changed for this use alone, where that works."""
    trail = trace(live, parsed, node, value, made)
    running = code_in_reach(live)
    passed: list[Link] = []
    readers: list[Link] = []
    for link in trail.links:
        others = reads_of(link, live)
        belongs = [other for other in others if _works_with(other, running)]
        is_last = link is trail.links[-1]
        if not belongs and not readers and (others or (is_last and not trail.complete and link.variable)):
            if not _is_swept(link):
                return _setting(live, trail, passed, readers, link, running)
        elif is_last and trail.complete:
            return _setting(live, trail, passed, readers, link, running)
        passed.append(link)
        readers += others if link.variable else []
    swept = not passed or _is_swept(passed[-1])
    return Setting(tuple(trail.names)) if swept else _setting(live, trail, passed, readers, None, running)


def _setting(
    live: Live, trail: Trail, passed: list[Link], readers: list[Link], written: Link | None, running: list[Site]
) -> Setting:
    sites = [Site(reader.parsed, reader.parsed.top_level(reader.node)) for reader in readers]
    elsewhere = [site for site in dict.fromkeys(sites) if site not in running]
    derived = [site for site in elsewhere if _is_arithmetic(site.statement) and not is_from(site, live.evidence.site)]
    return Setting(
        names=tuple(trail.names),
        written=(_at_one_call(live, written),) if written else (),
        variables=tuple(dict.fromkeys(link.variable for link in passed if link.variable)),
        derived=tuple(site.statement for site in derived),
        shared=len(elsewhere) > len(derived) or _is_in_factory(live, written),
    )


def _works_with(other: Link, running: list[Site]) -> bool:
    """Whether another reader may depend on the same size, as a slice does on the step of its `range`."""
    return Site(other.parsed, other.parsed.top_level(other.node)) in running and not _is_option(other)


def _is_option(link: Link) -> bool:
    """Whether the value is only handed on as the batch size of something else."""
    parent = link.parsed.parent(link.node)
    return isinstance(parent, ast.keyword) or (isinstance(parent, ast.Call) and last_name(parent) == "DataLoader")


def _is_swept(link: Link) -> bool:
    """Whether the value comes from a loop over several sizes, each of which the user means to try."""
    loops = (node for node in link.parsed.ancestors(link.node) if isinstance(node, ast.For))
    return any(ast.unparse(link.node) in bound_names(loop.target) for loop in loops)


def _is_arithmetic(statement: ast.stmt) -> bool:
    return (
        isinstance(statement, ast.Assign)
        and isinstance(statement.targets[0], ast.Name)
        and isinstance(statement.value, ast.BinOp | ast.Call | ast.UnaryOp | ast.Name)
        and all(last_name(call) in _ARITHMETIC for call in calls(statement))
    )


def _at_one_call(live: Live, link: Link) -> Link:
    """A default that several calls rely on stays, and the call in question gets the argument."""
    return link if link.default_of and _count_calls(live, link) > 1 else link._replace(default_of=None)


def _is_in_factory(live: Live, link: Link | None) -> bool:
    """Whether the number is written in a function that makes loaders for more than one purpose."""
    function = link.parsed.function_of(link.node) if link and not link.default_of else None
    makes_loaders = function is not None and not calls(function, "backward", "no_grad", "inference_mode")
    return (
        link is not None
        and makes_loaders
        and bool(calls(function or link.node, "DataLoader"))
        and (_count_calls(live, link) > 1)
    )


def _count_calls(live: Live, link: Link) -> int:
    function = link.parsed.function_of(link.node)
    name = last_name(link.default_of[1]) if link.default_of else function.name if function else ""
    cells = (parse(cell) for cell in live.evidence.cells if name in cell.source)
    return sum(len(calls(parsed.tree, name)) for parsed in cells if parsed)
