"""Does a backward pass use what some statements compute? Read from the source; in doubt the answer is yes."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from nbmem.records import Cell, Value
from nbmem.source.changes import ADDING
from nbmem.source.names import bound_names, calls, last_name, local_names
from nbmem.source.parsing import Function, Loop, ParsedCell, parse

DIFFERENTIATING = frozenset(
    {"backward", "manual_backward", "grad", "jacobian", "hessian", "vjp", "vhp", "hvp", "gradcheck", "attribute"}
    | {"retain_grad", "register_hook", "make_dot"}
)
_DETACHING_METHODS = frozenset({"item", "detach", "tolist", "numpy", "argmax", "argmin", "size", "numel", "eq"})
_DETACHING_FUNCTIONS = frozenset({"float", "int", "bool", "len", "str", "print"})
_DETACHED_ATTRIBUTES = frozenset({"data", "shape", "grad", "dtype", "device"})
_DEEPEST = 6  # calls


class BackwardUse(IntEnum):
    DROPPED = 0  # no graph outlives the code
    KEPT = 1  # a variable keeps one, which only a cell that has not run yet could use
    DIFFERENTIATED = 2


def detaches(node: ast.AST) -> bool:
    """Whether the expression's value has no graph, whatever it is made from."""
    match node:
        case ast.Call(ast.Attribute(_, method)):
            return method in _DETACHING_METHODS
        case ast.Call(ast.Name(function)):
            return function in _DETACHING_FUNCTIONS
        case ast.Attribute(_, name):
            return name in _DETACHED_ATTRIBUTES
    return isinstance(node, ast.Compare | ast.JoinedStr)


def attached(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of an expression whose graphs its value may keep."""
    if not detaches(node):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from attached(child)


@dataclass
class _State:
    """What is known at one point of the code. Attributes go by their last name, so that they cross calls."""

    carriers: set[str] = field(default_factory=set)
    sources: frozenset[ast.AST] = frozenset()  # the expressions that make the graph
    latest: bool = False  # no other forward pass has run since, so any backward pass is taken to be this one's
    discarded: bool = False  # the model's result was thrown away, so hooks or attributes must be what is wanted
    false: ast.expr | None = None  # a condition that is known not to hold
    returned: bool = False
    differentiated: bool = False
    depth: int = 0

    def carries(self, node: ast.AST | None) -> bool:
        return node is not None and any(
            part in self.sources or (isinstance(part, ast.Name | ast.Attribute) and last_name(part) in self.carriers)
            for part in attached(node)
        )


class GradientFlow:
    def __init__(self, cells: Sequence[Cell], values: Mapping[str, Value]) -> None:
        self._cells, self._values = cells, values
        self._definitions: dict[str, list[Function]] = defaultdict(list)
        self._verdicts: dict[str, bool] = {}
        for parsed in self._parsed_with("def "):
            for node in ast.walk(parsed.tree):
                if isinstance(node, Function):
                    known = self._definitions[node.name]
                    if node in parsed.tree.body:
                        known[:] = [method for method in known if method.col_offset]
                    known.append(node)

    def defines(self, name: str) -> bool:
        return name in self._definitions

    def callees(self, *nodes: ast.AST) -> list[ast.Call]:
        """The calls in the nodes, and in all the notebook's functions that these may reach."""
        found = [call for node in nodes for call in calls(node)]
        seen: set[str] = set()
        for call in found:
            names = {last_name(call), *(("forward", "__call__") if self.is_forward(call) else ())} - seen
            seen |= names
            found += [inner for name in names for one in self._definitions.get(name, ()) for inner in calls(one)]
        return found

    def differentiates(self, *nodes: ast.AST) -> bool:
        return any(last_name(call) in DIFFERENTIATING for call in self.callees(*nodes))

    def leads_to_backward(self, name: str) -> bool:
        if name not in self._verdicts:
            self._verdicts[name] = self.differentiates(*self._definitions.get(name, ()))
        return self._verdicts[name]

    def is_forward(self, call: ast.Call) -> bool:
        """Whether the call may run a model that has trainable weights."""
        if self.defines(last_name(call)) or last_name(call) == "forward":
            return True
        if value := self._values.get(ast.unparse(call.func)):
            return value.kind == "model" and value.requires_grad
        match call.func:
            case ast.Name(name):
                return not hasattr(builtins, name)
            case ast.Attribute(ast.Name("self")):
                return True
        return False

    def use_of_results(
        self, parsed: ParsedCell, region: Sequence[ast.stmt], failed: ast.AST, false: ast.expr | None = None
    ) -> BackwardUse:
        """What becomes of every graph that the region makes, in runs where the condition `false` does not hold."""
        made = [call for statement in region for call in calls(statement) if self.is_forward(call)]
        discarded = any(isinstance(parsed.parent(call), ast.Expr) and self._is_model(call) for call in made)
        failing = failed if isinstance(failed, ast.expr) else getattr(failed, "value", failed)
        state = _State(sources=frozenset([*made, failing]), false=false, discarded=discarded)
        self._follow(region, state)
        state.latest = True
        return self._use_after(parsed, region[-1], state)

    def use_of_variable(self, parsed: ParsedCell, statement: ast.stmt, target: ast.expr) -> BackwardUse:
        """What becomes of the graphs that `target` holds after the statement."""
        return self._use_after(parsed, statement, _State({_key(target)}))

    def returns_graph(self, function: Function) -> bool:
        state = _State(sources=frozenset(call for call in calls(function) if self.is_forward(call)))
        self._follow(function.body, state)
        return state.returned

    def _use_after(self, parsed: ParsedCell, statement: ast.stmt, state: _State) -> BackwardUse:
        function = parsed.function_of(statement)
        for node in (statement, *parsed.ancestors(statement)):
            if node is function:
                break
            if isinstance(node, Loop) and node is not statement:
                self._step(node, state)
            if isinstance(node, ast.stmt):
                block = parsed.block_of(node)
                self._follow(block[block.index(node) + 1 :], state)
        if state.differentiated:
            return BackwardUse.DIFFERENTIATED
        return self._use_in_callers(function, state) if function else self._use_in_other_cells(parsed, state)

    def _use_in_callers(self, function: Function, state: _State) -> BackwardUse:
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        lasting = state.carriers - local_names(function)
        filled = bool(state.carriers & (parameters - bound_names(*function.body)))
        if not (state.returned or lasting or filled or state.discarded):
            return BackwardUse.DROPPED
        uses = []
        for parsed, reference in self._references(function):
            call, statement = parsed.parent(reference), parsed.enclosing(reference, ast.stmt)
            if not (isinstance(call, ast.Call) and call.func is reference and statement) or state.depth > _DEEPEST:
                return BackwardUse.DIFFERENTIATED  # it is handed to code that cannot be followed
            carriers = lasting | (set(map(_key, call.args)) if filled else set())
            sources = frozenset([call] if state.returned else [])
            outer = _State(carriers, sources, discarded=state.discarded, depth=state.depth + 1)
            self._head(statement, outer)
            outer.latest = state.latest
            if hasattr(statement, "body"):
                self._step(statement, outer)
            uses.append(self._use_after(parsed, statement, outer))
        return max(uses, default=BackwardUse.DIFFERENTIATED)  # with no caller in the notebook, a library calls it

    def _use_in_other_cells(self, own: ParsedCell, state: _State) -> BackwardUse:
        for parsed in self._parsed_with("backward", "grad(") if state.carriers else ():
            if parsed is not own:
                rerun = _State(set(state.carriers))
                self._follow(parsed.tree.body, rerun)
                if rerun.differentiated:
                    return BackwardUse.DIFFERENTIATED
        return BackwardUse.KEPT if state.carriers else BackwardUse.DROPPED

    def _references(self, function: Function) -> Iterator[tuple[ParsedCell, ast.expr]]:
        for parsed in self._parsed_with(function.name):
            for node in ast.walk(parsed.tree):
                if isinstance(node, ast.Name | ast.Attribute) and last_name(node) == function.name:
                    yield parsed, node

    def _parsed_with(self, *texts: str) -> Iterator[ParsedCell]:
        return filter(None, (parse(cell) for cell in self._cells if any(text in cell.source for text in texts)))

    def _follow(self, statements: Iterable[ast.stmt], state: _State) -> None:
        for statement in statements:
            self._step(statement, state)

    def _step(self, statement: ast.stmt, state: _State) -> None:
        if isinstance(statement, Function | ast.ClassDef):
            return
        self._head(statement, state)
        if isinstance(statement, ast.If):
            self._branch(statement, state)
            return
        parts = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
        for _ in range(2 if isinstance(statement, Loop) else 1):
            self._follow(getattr(statement, "body", ()), state)
        self._follow((inner for part in parts for inner in part.body), state)
        self._follow([*getattr(statement, "orelse", ()), *getattr(statement, "finalbody", ())], state)

    def _branch(self, statement: ast.If, state: _State) -> None:
        if state.false is not None and ast.dump(statement.test) == ast.dump(state.false):
            self._follow(statement.orelse, state)
            return
        other = replace(state, carriers=set(state.carriers))
        self._follow(statement.body, state)
        self._follow(statement.orelse, other)
        state.carriers |= other.carriers
        state.latest |= other.latest
        state.returned |= other.returned
        state.differentiated |= other.differentiated
        state.false = state.false and other.false

    def _head(self, statement: ast.stmt, state: _State) -> None:
        """The statement's own expressions, without the blocks beneath it."""
        own = [node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.expr | ast.withitem)]
        for call in reversed([call for node in own for call in calls(node)]):
            self._call(call, state)
        for node in (node for part in own for node in ast.walk(part)):
            if isinstance(node, ast.Yield | ast.YieldFrom):
                state.returned |= state.carries(node.value)
            elif isinstance(node, ast.NamedExpr):
                _bind(node.target, state.carries(node.value), state)
        match statement:
            case ast.Assign(targets, value):
                carried = state.carries(value)
                for target in targets:
                    _bind(target, carried, state)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value):
                _bind(target, state.carries(value), state)
            case ast.AugAssign(target, _, value):
                _bind(target, state.carries(value) or state.carries(target), state)
            case ast.Return(returned):
                state.returned |= state.carries(returned)

    def _call(self, call: ast.Call, state: _State) -> None:
        name, given = last_name(call), [*call.args, *(keyword.value for keyword in call.keywords)]
        handed = any(map(state.carries, given))
        if name in DIFFERENTIATING:
            state.differentiated |= state.latest or state.discarded or handed or state.carries(call.func)
        elif isinstance(call.func, ast.Attribute) and name in ADDING and handed:
            state.carriers.add(_key(call.func.value))
        for entered in filter(self.leads_to_backward, [name, *map(last_name, given)]):
            for function in self._definitions[entered]:
                self._enter(function, handed, state)
        if self.is_forward(call) and not handed and (self._is_model(call) or self._runs_a_model(name)):
            state.latest = False

    def _enter(self, function: Function, handed: bool, state: _State) -> None:
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg) and handed}
        carriers = state.carriers - local_names(function) | parameters
        inner = _State(carriers, latest=state.latest, discarded=state.discarded, depth=state.depth + 1)
        if inner.depth <= _DEEPEST and not state.differentiated:
            self._follow(function.body, inner)
        state.differentiated |= inner.differentiated or inner.depth > _DEEPEST

    def _is_model(self, call: ast.Call) -> bool:
        return self.is_forward(call) and (not self.defines(last_name(call)) or last_name(call) == "forward")

    def _runs_a_model(self, name: str) -> bool:
        return any(map(self._is_model, self.callees(*self._definitions.get(name, ()))))


def _key(target: ast.expr) -> str:
    """`history` of `history["loss"]`, and `outputs` of `self.outputs`."""
    while isinstance(target, ast.Subscript):
        target = target.value
    return last_name(target)


def _bind(target: ast.expr, carried: bool, state: _State) -> None:
    if isinstance(target, ast.Tuple | ast.List | ast.Starred):
        for part in [target.value] if isinstance(target, ast.Starred) else target.elts:
            _bind(part, carried, state)
        return
    if state.false is not None and _key(target) in map(last_name, ast.walk(state.false)):
        state.false = None
    if carried:
        state.carriers.add(_key(target))
    elif not isinstance(target, ast.Subscript):
        state.carriers.discard(_key(target))
