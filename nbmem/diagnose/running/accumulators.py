"""What the running loops add to at each step, and how much memory each of those holds."""

import ast
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

from nbmem import tracebacks
from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.running.scopes import RunningScope, block_of, outside_the_model, running_scopes
from nbmem.holders.catalog import describe
from nbmem.holders.graph import Root
from nbmem.holders.passive import MISSING, is_a
from nbmem.holders.scanning import scan
from nbmem.probes.heap import RESERVE
from nbmem.records import Holder, Holders, Value
from nbmem.source.hooks import registered_hooks
from nbmem.source.names import bound_names, calls, global_reads, last_binding, last_name, reached, root_name, walk_scope
from nbmem.source.parsing import Function, Loop, ParsedCell

# "items" adds one item, "extends" several, "builds" makes a new value from the old, "calls" is an object's method,
# and "carries" computes a state from the last step's, as a recurrent network does.
How = Literal["items", "extends", "builds", "calls", "carries"]

_METHODS: dict[str, How] = {
    **dict.fromkeys(("append", "appendleft", "add", "insert", "put"), "items"),
    **dict.fromkeys(("extend", "update", "write"), "extends"),
}
_CONTAINERS = ("list", "dict", "set", "tuple")
_NEVER = ("module", "function", "class", "model", "optimizer", "loader", "number", "none", "figure")
_MOST = 24
_MOST_FIELDS = 16
_SCAN_SECONDS = 0.03


class Addition(NamedTuple):
    parsed: ParsedCell
    statement: ast.stmt
    target: ast.expr
    added: tuple[ast.expr, ...]
    how: How


@dataclass(frozen=True)
class Accumulator:
    additions: tuple[Addition, ...]
    scope: RunningScope
    value: Value
    bytes: int  # in the place that ran out, without graphs or what other data shares
    graphs: int  # what its tensors' graphs hold, without the step in progress
    last: Value | None  # its latest item
    fields: tuple[Value, ...]  # of that item, if it is a tuple, list or dict
    finished: bool  # its loop had ended, and the failing statement reads it

    @property
    def name(self) -> str:
        return self.additions[0].parsed.text(self.additions[0].target)

    @property
    def is_carried(self) -> bool:
        return self.additions[0].how == "carries"

    @property
    def steps(self) -> int | None:
        """How many items it has gathered."""
        return None if self.is_carried else self.value.length


class Accumulators(tuple[Accumulator, ...]):
    """Largest first."""


def find_accumulators(live: Live) -> Accumulators:
    if live.evidence.failure.in_worker or live.evidence.failure.resource == "shared-memory":
        return Accumulators()
    found: dict[int, tuple[object, RunningScope, bool, list[Addition]]] = {}
    for scope, addition, finished in _additions_in_reach(live.evidence):
        target = _resolve(live, scope, addition)
        if target is not MISSING and describe(target).kind not in _NEVER and len(found) < _MOST:
            additions = found.setdefault(id(target), (target, scope, finished, []))[-1]
            additions += [] if addition in additions else [addition]
    objects = {**live.namespace, **tracebacks.frame_locals(live.error)} if found else {}
    measured = [
        _measure(target, scope, finished, additions, _Census(live.evidence, objects, frozenset(found)))
        for target, scope, finished, additions in found.values()
    ]
    growing = (one for one in measured if one.graphs or not one.is_carried)
    return Accumulators(sorted(growing, key=lambda one: -one.bytes))


def vanished(evidence: Evidence) -> int:
    """About how much had no name, such as a comprehension's partial result, and went as the error rose."""
    requested, host = evidence.failure.requested, evidence.profile.host
    if evidence.failure.resource == "gpu":
        stated, device = evidence.failure.stated, evidence.device
        use = next((use for use in evidence.profile.devices if use.name == evidence.place), None)
        at_failure = stated.allocated if stated else use.peak if use else None
        return max(0, at_failure - device.allocated) if at_failure and device and device.allocated is not None else 0
    made = [row for row in evidence.held if row.origins == ("frame",) or row.made_in == evidence.cell.count]
    unexplained = host.peak - host.start - sum(row.bytes for row in made)
    # A request that failed would not have, had the room that there is now been there.
    refused = evidence.account.host.limit.free - RESERVE - requested if requested and not evidence.stop else 0
    return max(0, unexplained, refused)


def _additions_in_reach(evidence: Evidence) -> Iterator[tuple[RunningScope, Addition, bool]]:
    repeating = False
    for scope in outside_the_model(running_scopes(evidence)):
        code: ast.stmt | None = scope.function if repeating else next(reversed(scope.loops), None)
        repeating |= scope.repeats
        if code is not None:
            yield from ((scope, addition, False) for addition in _additions(scope.parsed, code))
            for site in reached(evidence.cells, [code]).values() if not scope.function else ():
                if site and isinstance(site.statement, Function):
                    yield from ((scope, addition, False) for addition in _additions(site.parsed, site.statement))
            yield from ((scope, addition, False) for addition in _added_by_hooks(evidence))
        if evidence.grad_enabled:
            yield from ((scope, addition, False) for loop in scope.loops for addition in _carried(scope, loop))
        block, read = block_of(scope.parsed, scope.statement), global_reads(scope.statement)
        for earlier in block[: block.index(scope.statement)] if code is None else ():
            for loop in (node for node in walk_scope(earlier) if isinstance(node, Loop)):
                additions = _additions(scope.parsed, loop)
                yield from ((scope, addition, True) for addition in additions if root_name(addition.target) in read)


def _added_by_hooks(evidence: Evidence) -> Iterator[Addition]:
    for parsed, hook in registered_hooks(evidence.cells):
        match hook:
            case ast.Lambda(_, ast.Call(ast.Attribute(owner, "append"), [added])):
                yield Addition(parsed, parsed.top_level(hook), _container(owner), (added,), "items")
            case ast.Name(name) if site := last_binding(evidence.cells, name):
                yield from _additions(site.parsed, site.statement)


def _additions(parsed: ParsedCell, code: ast.stmt) -> Iterator[Addition]:
    for node in (node for part in getattr(code, "body", ()) for node in walk_scope(part)):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(owner, method), arguments, keywords)) if method in _METHODS:
                added = (*arguments[method == "insert" :], *(keyword.value for keyword in keywords))
                yield Addition(parsed, node, _container(owner), added, _METHODS[method])
            case ast.AugAssign(target, ast.Add() | ast.BitOr(), value):
                yield Addition(parsed, node, _container(target), (value,), "builds")
            case ast.Assign([ast.Subscript() as target], value) if _container(target) is not target:
                yield Addition(parsed, node, _container(target), (value,), "items")
            case ast.Assign([target], value) if added := _beside(target, value):
                yield Addition(parsed, node, target, added, "builds")


def _carried(scope: RunningScope, loop: Loop) -> Iterator[Addition]:
    """`state` of `out, state = rnn(x, state)`, where that is the first statement of a step to assign it."""
    counters = bound_names(loop.target) if isinstance(loop, ast.For | ast.AsyncFor) else set()
    renewed = set(counters)
    for statement in loop.body:
        # `x = layer(x)` in a loop over layers is one forward pass, and a sum is an addition already.
        if isinstance(statement, ast.Assign) and not _beside(statement.targets[0], statement.value):
            callees = set().union(*(global_reads(call.func) for call in calls(statement.value)))
            states = (bound_names(statement) & global_reads(statement.value)) - renewed
            for name in ast.walk(statement.targets[0]) if callees.isdisjoint(counters) else ():
                if isinstance(name, ast.Name) and name.id in states:
                    yield Addition(scope.parsed, statement, name, (), "carries")
        renewed |= bound_names(statement)


def _container(node: ast.expr) -> ast.expr:
    """`groups` of `groups[key]`, `groups.setdefault(key, [])` or `groups.loc[key]`; but `log["loss"]` is its own."""
    match node:
        case ast.Subscript(ast.Attribute(owner, "loc" | "at")) | ast.Call(ast.Attribute(owner, "setdefault")):
            return _container(owner)
        case ast.Subscript(owner, key) if not isinstance(key, ast.Constant):
            return _container(owner)
    return node


def _beside(target: ast.expr, value: ast.expr) -> tuple[ast.expr, ...]:
    """What `target = value` joins to the target: `new` of `pd.concat([target, new])` or `0.9 * target + new`."""

    def mentions(node: ast.AST) -> bool:
        return any(isinstance(part, ast.expr) and ast.unparse(part) == text for part in ast.walk(node))

    text = ast.unparse(target)
    match value:
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            parts = [left, right]
        case ast.IfExp(_, body, orelse):
            return _beside(target, body) or _beside(target, orelse)
        case ast.List(parts) | ast.Tuple(parts):
            pass
        case ast.Call(function, arguments) if any(word in last_name(value) for word in ("cat", "stack", "append")):
            parts = [part for argument in arguments for part in getattr(argument, "elts", [argument])]
            parts += [function] if mentions(function) else []
        case _:
            return ()
    return tuple(part for part in parts if not mentions(part)) if any(map(mentions, parts)) else ()


def _resolve(live: Live, scope: RunningScope, addition: Addition) -> object:
    function = addition.parsed.function_of(addition.statement)
    if function is scope.function:
        return live.resolve(addition.target, scope.frame)
    # A function that is not running has no locals, so only a global can be its accumulator.
    is_global = function is not None and root_name(addition.target) in global_reads(function)
    return live.resolve(addition.target) if is_global else MISSING


class _Census(NamedTuple):
    evidence: Evidence
    objects: Mapping[str, object]  # by the names of the scan's roots
    accumulators: frozenset[int]

    def rows(self, target: object, step_names: set[str]) -> list[Holder]:
        """The memory that the target reaches, and no model or array does that outlives a step."""
        return [
            row
            for row in self.reached_from(target)
            if not any(self.has_own_claim(root) and root.split()[0] not in step_names for root in row.roots)
        ]

    def reached_from(self, target: object) -> list[Holder]:
        names = {name for name, value in self.objects.items() if value is target}
        holders = self.evidence.held if names else self._own_scan(target)
        return [row for row in holders if (names or {""}).intersection(row.roots)]

    def _own_scan(self, target: object) -> Holders:
        claimants = {root for row in self.evidence.held[:50] for root in row.roots if self.has_own_claim(root)}
        roots = [Root(name, self.objects[name], "variable") for name in claimants]
        return scan([Root("", target, "variable"), *roots], seconds=_SCAN_SECONDS).at(self.evidence.place)

    def has_own_claim(self, root: str) -> bool:
        value = self.objects.get(root)
        claimants = ("torch.Tensor", "torch.nn.Module", "numpy.ndarray", "pandas.DataFrame")
        return id(value) not in self.accumulators and is_a(value, *claimants)


def _measure(
    target: Any, scope: RunningScope, finished: bool, additions: list[Addition], census: _Census
) -> Accumulator:
    if additions[0].how == "carries":
        # Each step's output and loss reach the whole graph too, but only the state hands it on.
        graphs = sum(row.part("activations") for row in census.reached_from(target))
        return Accumulator(tuple(additions), scope, describe(target), 0, graphs, None, (), finished)
    value, rows = describe(target), census.rows(target, scope.step_names)
    latest = _latest(target)
    fields = tuple(map(describe, islice(_items(latest), _MOST_FIELDS)))
    last = None if latest is MISSING else describe(latest)
    if value.kind not in (*_CONTAINERS, "tensor", "text"):
        additions = [one._replace(how="calls") if one.how != "builds" else one for one in additions]
    # The scan counts a computed tensor's own elements as activations, whether or not its graph still holds anything.
    tensors = [one for one in (value, last, *fields) if one and one.has_graph and one.place == census.evidence.place]
    own = sum(one.bytes or 0 for one in tensors) * (value.length or 1)
    graphs = max(0, Holders(tuple(rows)).part("activations") - own)
    latest_graph = sum(row.part("activations") for row in rows if any(map(census.has_own_claim, row.roots)))
    size = sum(row.bytes for row in rows) - graphs
    graphs = max(0, graphs - latest_graph)
    return Accumulator(tuple(additions), scope, value, size, graphs, last, fields, finished)


def _latest(container: Any) -> object:
    if is_a(container, dict):
        return next(reversed(dict.values(container)), MISSING)
    for sequence in (list, deque):
        if is_a(container, sequence):
            return next(vars(sequence)["__reversed__"](container), MISSING)
    return MISSING


def _items(item: Any) -> Iterator[object]:
    if is_a(item, dict):
        yield from dict.values(item)
    for sequence in (list, tuple):
        if is_a(item, sequence):
            yield from vars(sequence)["__iter__"](item)
