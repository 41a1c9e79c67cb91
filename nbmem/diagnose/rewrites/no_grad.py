"""Finds where gradients can be turned off without any backward pass missing them."""

import ast
import linecache
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.models.forward_pass import ForwardPass
from nbmem.diagnose.models.gradient_flow import Fate, GradientFlow
from nbmem.diagnose.running.scopes import RunningScope, block_of, outside_the_model, running_scopes
from nbmem.records import Action, Cell
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import bound_names, calls, global_reads, last_name, walk_scope
from nbmem.units import listed

_TRAINING = frozenset({"zero_grad", "fit", "enable_grad", "set_grad_enabled"})
_HARMLESS = frozenset({"print", "len", "isinstance", "next", "type", "enumerate", "zip"})
# These call the user's code and hand its result straight back.
_PASSING = ("torch.nn.", "torch.utils._contextlib", "torch.amp.", "torch._dynamo.", "torch._jit", "contextlib", "tqdm")


@dataclass(frozen=True)
class Placement:
    scope: RunningScope
    region: Sequence[ast.stmt]  # empty for the whole function
    fate: Fate
    condition: ast.expr | None = None  # under which the same code trains
    earlier: Sequence[ast.stmt] = ()  # top-level forward passes that have already run

    @property
    def subject(self) -> str:
        if self.scope.function:
            return f"`{self.scope.function.name}()`"
        return "the loop" if self.scope.repeats else f"line {self.scope.statement.lineno}"

    @property
    def title(self) -> str:
        if self.condition is not None:
            return f"Track gradients in {self.subject} only when `{self.scope.parsed.text(self.condition)}`"
        part = "the failing part of " if self.region and self.scope.function else ""
        return f"Run {part}{self.subject} under `torch.no_grad()`"

    @property
    def actions(self) -> tuple[Action, ...]:
        values, bound = self.scope.values, bound_names(*self.earlier)
        names = sorted(name for name in bound if name in values and values[name].has_graph)
        return (Action("detach", f"Detach {listed(names)}", {"names": names}),) if names else ()

    def editor(self, evidence: Evidence) -> Editor:
        """With the change made, and open to more. Raises UnsafeEdit."""
        parsed, function = self.scope.parsed, self.scope.function
        name, needed = evidence.spell("torch.no_grad" if self.condition is None else "torch.set_grad_enabled")
        mode = f"{name}({'' if self.condition is None else _as_bool(self.condition, self.scope)})"
        editor = Editor(parsed).add_import(needed)
        if function and not self.region:
            return editor.decorate(function, mode)
        for region in filter(None, [self.earlier, self.region]):
            editor.wrap(region, f"with {mode}:")
        last = self.region[-1]
        if last is parsed.tree.body[-1] and isinstance(last, ast.Expr) and last_name(last.value) != "print":
            # Inside a block, a cell's last expression would no longer be displayed.
            shown = next(name for number in count() if (name := f"result{number or ''}") not in evidence.variables)
            if not parsed.cell.source[parsed.end(last) :].lstrip().startswith(";"):
                editor.splice(parsed.start(last), parsed.start(last), f"{shown} = ").insert_after(last, shown)
        return editor


def flow_of(evidence: Evidence) -> GradientFlow:
    values = dict(evidence.variables)
    for scope in outside_the_model(running_scopes(evidence)):
        values.update(scope.values)
    return GradientFlow(evidence.cells, values)


def inference_only(live: Live) -> frozenset[str]:
    """The running functions from the user's own files that reach no backward pass and hold no optimizer."""
    names = set()
    for frame, _ in live.frames:
        if frame.is_users and frame.cell is None and all(one.kind != "optimizer" for one in frame.values.values()):
            flow = GradientFlow([Cell("".join(linecache.getlines(frame.filename)))], frame.values)
            if frame.function.startswith("<") or (
                flow.defines(frame.function) and not flow.leads_to_backward(frame.function)
            ):
                names.add(frame.function)
    return frozenset(names)


def awaits_backward(evidence: Evidence, placement: Placement, forward: ForwardPass | None) -> bool:
    """Whether the cell leaves a graph behind that looks meant for a `backward()` in the next one."""
    if placement.fate is not Fate.KEPT:
        return False
    if forward and any(value.requires_grad and not value.has_graph for value in forward.inputs.values()):
        return True
    if (forward and forward.evaluating) or any(scope.repeats for scope in running_scopes(evidence)):
        return False
    has_optimizer = any(value.kind == "optimizer" for value in evidence.variables.values())
    return "loss" in evidence.cell.source.lower() or (forward is not None and has_optimizer)


def place_no_grad(evidence: Evidence, inference_only: frozenset[str]) -> Placement | None:
    """The narrowest safe place, or None where a backward pass needs the failing forward pass, or may need it."""
    if _library_may_differentiate(evidence, inference_only):
        return None
    flow, unwritable = flow_of(evidence), None
    for scope in reversed(outside_the_model(running_scopes(evidence))):
        for placement in _placements(scope, flow, inference_only):
            with suppress(UnsafeEdit):
                placement.editor(evidence).edit()
                return placement
            unwritable = unwritable or placement
    return unwritable


def _library_may_differentiate(evidence: Evidence, inference_only: frozenset[str]) -> bool:
    if any(frame.function in ("backward", "grad") for frame in evidence.frames):
        return True
    above_model = takewhile(lambda frame: frame.function not in ("forward", "_call_impl"), evidence.frames)
    return any(
        frame.cell is None and not frame.module.startswith(_PASSING) and frame.function not in inference_only
        for frame in above_model
        if not (frame.module.startswith("torch.") and frame is evidence.frames[-1])
    )


def _placements(scope: RunningScope, flow: GradientFlow, trusted: frozenset[str]) -> Iterator[Placement]:
    def safe(code: Sequence[ast.stmt], false: ast.expr | None = None) -> Fate | None:
        if _may_train(code, scope, flow, trusted):
            return None
        fate = flow.fate_of_results(scope.parsed, code, scope.node, false)
        return None if fate is Fate.DIFFERENTIATED else fate

    if function := scope.function:
        if flow.returns_graph(function) and not (scope.repeats or calls(function, "eval")):
            # Nothing says that it is only for inference, so its caller decides.
            yield from _guarded(scope, flow, trusted)
            return
        if isinstance(function, ast.FunctionDef) and (fate := safe(function.body)) is not None:
            yield Placement(scope, (), fate)
    before, after = _neighbouring_passes(scope, flow)
    regions: list[tuple[list[ast.stmt], list[ast.stmt]]] = [([], [loop]) for loop in scope.loops[:1]]
    regions += [(before, [scope.statement, *after]), ([], [scope.statement])]
    for earlier, region in regions:
        if not _suspends(region) and (fate := safe([*earlier, *region])) is not None:
            if region[0] in scope.parsed.tree.body:
                yield Placement(scope, region, fate, earlier=earlier)
            else:
                yield Placement(scope, [*earlier, *region], fate)
    yield from _guarded(scope, flow, trusted)


def _guarded(scope: RunningScope, flow: GradientFlow, trusted: frozenset[str]) -> Iterator[Placement]:
    """For code that training and validation share, with its backward pass under `if training:`."""
    code = scope.function or scope.parsed.top_level(scope.node)
    before, after = _neighbouring_passes(scope, flow) if code is not scope.statement else ([], [])
    region = [*before, scope.statement, *after]
    if _may_train(region, scope, flow, trusted) or _suspends(region):
        return
    for node in ast.walk(code):
        if not (isinstance(node, ast.If) and _truth(node.test, scope) is False and flow.differentiates(*node.body)):
            continue
        if not global_reads(node.test) & bound_names(*scope.loops[:1], *region):
            fate = flow.fate_of_results(scope.parsed, region, scope.node, node.test)
            if fate is not Fate.DIFFERENTIATED:
                yield Placement(scope, region, Fate.DROPPED, node.test)


def _neighbouring_passes(scope: RunningScope, flow: GradientFlow) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The assignments just before and after the failing one that also run a model."""

    def is_pass(statement: ast.stmt) -> bool:
        return isinstance(statement, ast.Assign) and any(
            (value := scope.value(call.func)) is None or value.kind == "model"
            for call in calls(statement)
            if flow.is_forward(call) and not flow.defines(last_name(call))
        )

    block = block_of(scope.parsed, scope.statement)
    index = block.index(scope.statement)
    return list(takewhile(is_pass, reversed(block[:index])))[::-1], list(takewhile(is_pass, block[index + 1 :]))


def _may_train(code: Sequence[ast.stmt], scope: RunningScope, flow: GradientFlow, trusted: frozenset[str]) -> bool:
    """Whether the code itself needs gradients, or hands a model to code that cannot be read."""
    for call in flow.callees(*code):
        name, owner = last_name(call), getattr(call.func, "value", None)
        given = filter(None, map(scope.value, [*call.args, *(keyword.value for keyword in call.keywords)]))
        receiver = owner and scope.value(owner)
        if name in _TRAINING or (name in ("train", "step") and receiver and receiver.kind != "model"):
            return True
        unread = not (flow.defines(name) or name in trusted or name in _HARMLESS)
        if unread and any(value.kind in ("optimizer", "model") for value in given):
            return True
    return flow.differentiates(*code)


def _suspends(region: Sequence[ast.stmt]) -> bool:
    """A mode that is set round a `yield` would stay set in the caller."""
    nodes = (node for statement in region for node in walk_scope(statement))
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in nodes)


def _truth(test: ast.expr, scope: RunningScope) -> bool | None:
    """What a simple condition came to at the failure."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return None if (inner := _truth(operand, scope)) is None else not inner
        case ast.Compare(left, [operator], [ast.Constant(constant)]) if value := scope.value(left):
            if constant is not None and value.literal is None:
                return None
            equal = value.kind == "none" if constant is None else value.literal == constant
            return {ast.Eq: equal, ast.Is: equal, ast.NotEq: not equal, ast.IsNot: not equal}.get(type(operator))
    if (value := scope.value(test)) is None:
        return None
    return False if value.kind == "none" else None if value.literal is None else bool(value.literal)


def _as_bool(test: ast.expr, scope: RunningScope) -> str:
    value, text = scope.value(test), scope.parsed.text(test)
    return text if value is None or value.type == "builtins.bool" else f"bool({text})"
