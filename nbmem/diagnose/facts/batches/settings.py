"""A number that the user set, and what it takes to change it both in the source and in the running kernel."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.passive import MISSING, ancestors, attribute, class_name, is_a
from nbmem.source.definitions import CallSite, Link, Tracer, Trail, reads_of
from nbmem.source.editing import keyword
from nbmem.source.names import Site, bound_names, calls, is_from, last_name
from nbmem.source.parsing import ParsedCell, parse
from nbmem.source.paths import Steps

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


class _ValueTracer(Tracer):
    """Follows only the trails along which the live objects have the value."""

    def __init__(self, scene: Scene, value: object, made: str = "") -> None:
        super().__init__(scene.program, made)
        self._scene, self._value = scene, value

    def trail(self, parsed: ParsedCell, node: ast.expr) -> Trail:
        trails = list(self.trails(parsed, node))
        return next((trail for trail in trails if trail.complete), trails[0] if trails else Trail((), complete=False))

    def may_be(self, constant: object) -> bool:
        return constant == self._value

    def variable_at(self, path: Steps) -> str | None:
        text, lookup = str(path[0]), self._scene.program.lookup
        for step in path[1:]:
            owner = lookup(text)
            if is_a(owner, tuple) or attribute(attribute(owner, "__dataclass_params__"), "frozen") is True:
                return None
            ways = (f"{text}[{step!r}]", f"{text}.{step}", f"{text}._{step}")
            text = next((way for way in ways if lookup(way) is not MISSING), "")
        return text if is_a(found := lookup(text), int, str, "numpy.integer") and found == self._value else None

    def instances(self, name: str) -> Sequence[str]:
        """Those whose method is running come first."""
        running, variables = {id(one.locals.get("self")) for one in self._scene.frames}, self._scene.shell.variables()
        found = (key for key, value in variables.items() if name in map(class_name, ancestors(type(value))))
        return sorted(found, key=lambda key: id(variables[key]) not in running)


def find_option(scene: Scene, maker: CallSite | None, name: str, value: object, position: int | None = None) -> Option:
    """The setting behind an argument of a call, which may be leaving it to the default."""
    if maker is None:
        return Option(name, Setting())
    parsed, call = maker
    given = keyword(call, name)
    if node := given.value if given else call.args[position] if position and call.args[position:] else None:
        return Option(name, find_setting(scene, parsed, node, value))
    for spread in (one.value for one in call.keywords if one.arg is None):
        if (
            parsed.function_of(call) is None
            and type(options := scene.program.lookup(spread)) is dict
            and name not in options
        ):
            continue
        key = ast.copy_location(ast.Subscript(spread, ast.Constant(name), ast.Load()), spread)
        trail = _ValueTracer(scene, value).trail(parsed, key)
        if trail.complete and trail.links[1:]:
            variables = tuple(link.variable for link in trail.links if link.variable)
            return Option(name, Setting(tuple(trail.names), trail.links[-1:], variables))
        return Option(name, Setting())
    return Option(name, Setting(written=(Link(parsed, call, default_of=(parsed, call, name), spreads_lack_it=True),)))


def find_setting(scene: Scene, parsed: ParsedCell, node: ast.expr, value: object, made: str = "") -> Setting:
    """The setting behind an expression. One that other code shares is changed for this use alone, where that works."""
    trail = _ValueTracer(scene, value, made).trail(parsed, node)
    running = scene.program.ahead.code
    passed: list[Link] = []
    readers: list[Link] = []
    for link in trail.links:
        others = reads_of(link, scene.program.sources)
        belongs = [other for other in others if _works_with(other, running)]
        is_last = link is trail.links[-1]
        if not belongs and not readers and (others or (is_last and not trail.complete and link.variable)):
            if not _is_swept(link):
                return _setting(scene, trail, passed, readers, link, running)
        elif is_last and trail.complete:
            return _setting(scene, trail, passed, readers, link, running)
        passed.append(link)
        readers += others if link.variable else []
    swept = not passed or _is_swept(passed[-1])
    return Setting(tuple(trail.names)) if swept else _setting(scene, trail, passed, readers, None, running)


def _setting(
    scene: Scene, trail: Trail, passed: list[Link], readers: list[Link], written: Link | None, running: list[Site]
) -> Setting:
    sites = [Site(reader.parsed, reader.parsed.top_level(reader.node)) for reader in readers]
    elsewhere = [site for site in dict.fromkeys(sites) if site not in running]
    derived = [site for site in elsewhere if _is_arithmetic(site.statement) and not is_from(site, scene.site)]
    return Setting(
        names=tuple(trail.names),
        written=(_at_one_call(scene, written),) if written else (),
        variables=tuple(dict.fromkeys(link.variable for link in passed if link.variable)),
        derived=tuple(site.statement for site in derived),
        shared=len(elsewhere) > len(derived) or _is_in_factory(scene, written),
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


def _at_one_call(scene: Scene, link: Link) -> Link:
    """A default that several calls rely on stays, and the call in question gets the argument."""
    return link if link.default_of and _count_calls(scene, link) > 1 else link._replace(default_of=None)


def _is_in_factory(scene: Scene, link: Link | None) -> bool:
    """Whether the number is written in a function that makes loaders for more than one purpose."""
    function = link.parsed.function_of(link.node) if link and not link.default_of else None
    makes_loaders = function is not None and not calls(function, "backward", "no_grad", "inference_mode")
    return (
        link is not None
        and makes_loaders
        and bool(calls(function or link.node, "DataLoader"))
        and (_count_calls(scene, link) > 1)
    )


def _count_calls(scene: Scene, link: Link) -> int:
    function = link.parsed.function_of(link.node)
    name = last_name(link.default_of[1]) if link.default_of else function.name if function else ""
    cells = (parse(cell) for cell in scene.program.sources if name in cell.source)
    return sum(len(calls(parsed.tree, name)) for parsed in cells if parsed)
