"""Where gradients could be turned off without any backward pass missing them."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from nbmem.diagnose.facts.models.forward_pass import forward_pass
from nbmem.diagnose.facts.models.grad_mode import gradient_flow
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.diagnose.facts.scopes import RunningScope, running_scopes
from nbmem.holders.evaluation import truth
from nbmem.holders.passive import is_a
from nbmem.source.gradient_flow import BackwardUse, GradientFlow
from nbmem.source.names import bound_names, calls, global_reads, last_name, walk_scope

_TRAINING = frozenset({"zero_grad", "fit", "enable_grad", "set_grad_enabled"})
_HARMLESS = frozenset({"print", "len", "isinstance", "next", "type", "enumerate", "zip"})
_LOSS = "torch.nn.modules.loss._Loss"
_REDUCTIONS = ("mean", "sum", "cross_entropy", "mse_loss", "nll_loss", "binary_cross_entropy_with_logits")
# These call the user's code and hand its result straight back.
_PASSING = ("torch.nn.", "torch.utils._contextlib", "torch.amp.", "torch._dynamo.", "torch._jit", "contextlib", "tqdm")


@dataclass(frozen=True)
class Placement:
    scope: RunningScope
    region: Sequence[ast.stmt]  # empty for the whole function
    use: BackwardUse
    condition: ast.expr | None = None  # under which the same code trains
    earlier: Sequence[ast.stmt] = ()  # top-level forward passes that have already run

    @property
    def subject(self) -> str:
        if self.scope.function:
            return f"`{self.scope.function.name}()`"
        return "the loop" if self.scope.repeats else f"line {self.scope.statement.lineno}"


@once
def placements(scene: Scene) -> list[Placement]:
    """The narrowest first; none where a backward pass needs the failing forward pass, or may need it."""
    if _library_may_differentiate(scene):
        return []
    return [one for scope in reversed(running_scopes(scene)) for one in _placements(scope, gradient_flow(scene))]


def awaits_backward(scene: Scene, placement: Placement) -> bool:
    """Whether the cell leaves a graph behind that looks meant for a `backward()` in the next one."""
    forward = forward_pass(scene)
    if placement.use is not BackwardUse.KEPT:
        return False
    if forward and any(value.requires_grad and not value.has_graph for value in forward.inputs.values()):
        return True
    if (forward and forward.evaluating) or any(scope.repeats for scope in running_scopes(scene)):
        return False
    called = (call for statement in scene.program.rest for call in calls(statement))
    is_loss = (is_a(scene.program.lookup(call.func), _LOSS) or last_name(call) in _REDUCTIONS for call in called)
    return any(is_loss) or (forward is not None and any(one.kind == "optimizer" for one in scene.variables.values()))


def _library_may_differentiate(scene: Scene) -> bool:
    if any(frame.function in ("backward", "grad") for frame in scene.frames):
        return True
    above_model = takewhile(lambda frame: frame.function not in ("forward", "_call_impl"), scene.frames)
    return any(
        frame.cell is None and not frame.module.startswith(_PASSING)
        for frame in above_model
        if not (frame.module.startswith("torch.") and frame is scene.frames[-1])
    )


def _placements(scope: RunningScope, flow: GradientFlow) -> Iterator[Placement]:
    def safe(code: Sequence[ast.stmt], false: ast.expr | None = None) -> BackwardUse | None:
        if _may_train(code, scope, flow):
            return None
        use = flow.use_of_results(scope.parsed, code, scope.node, false)
        return None if use is BackwardUse.DIFFERENTIATED else use

    if function := scope.function:
        if flow.returns_graph(function) and not (scope.repeats or calls(function, "eval")):
            # Nothing says that it is only for inference, so its caller decides.
            yield from _guarded(scope, flow)
            return
        if isinstance(function, ast.FunctionDef) and (use := safe(function.body)) is not None:
            yield Placement(scope, (), use)
    before, after = _neighbouring_passes(scope, flow)
    regions: list[tuple[list[ast.stmt], list[ast.stmt]]] = [([], [loop]) for loop in scope.loops[:1]]
    regions += [(before, [scope.statement, *after]), ([], [scope.statement])]
    for earlier, region in regions:
        if not _suspends(region) and (use := safe([*earlier, *region])) is not None:
            if region[0] in scope.parsed.tree.body:
                yield Placement(scope, region, use, earlier=earlier)
            else:
                yield Placement(scope, [*earlier, *region], use)
    yield from _guarded(scope, flow)


def _guarded(scope: RunningScope, flow: GradientFlow) -> Iterator[Placement]:
    """For code that training and validation share, with its backward pass under `if training:`."""
    code = scope.function or scope.parsed.top_level(scope.node)
    before, after = _neighbouring_passes(scope, flow) if code is not scope.statement else ([], [])
    region = [*before, scope.statement, *after]
    if _may_train(region, scope, flow) or _suspends(region):
        return
    for node in ast.walk(code):
        if not (
            isinstance(node, ast.If) and truth(scope.evaluate(node.test)) is False and flow.differentiates(*node.body)
        ):
            continue
        if not global_reads(node.test) & bound_names(*scope.loops[:1], *region):
            use = flow.use_of_results(scope.parsed, region, scope.node, node.test)
            if use is not BackwardUse.DIFFERENTIATED:
                yield Placement(scope, region, BackwardUse.DROPPED, node.test)


def _neighbouring_passes(scope: RunningScope, flow: GradientFlow) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The assignments just before and after the failing one that also run a model."""

    def is_pass(statement: ast.stmt) -> bool:
        return isinstance(statement, ast.Assign) and any(
            (value := scope.value(call.func)) is None or value.kind == "model"
            for call in calls(statement)
            if flow.is_forward(call) and not flow.defines(last_name(call))
        )

    block = scope.parsed.block_of(scope.statement)
    index = block.index(scope.statement)
    return list(takewhile(is_pass, reversed(block[:index])))[::-1], list(takewhile(is_pass, block[index + 1 :]))


def _may_train(code: Sequence[ast.stmt], scope: RunningScope, flow: GradientFlow) -> bool:
    """Whether the code itself needs gradients, or hands a model to code that cannot be read."""
    for call in flow.callees(*code):
        name, owner = last_name(call), getattr(call.func, "value", None)
        given = filter(None, map(scope.value, [*call.args, *(keyword.value for keyword in call.keywords)]))
        receiver = owner and scope.value(owner)
        if name in _TRAINING or (name in ("train", "step") and receiver and receiver.kind != "model"):
            return True
        unread = not (flow.defines(name) or name in _HARMLESS)
        if unread and any(value.kind in ("optimizer", "model") for value in given):
            return True
    return flow.differentiates(*code)


def _suspends(region: Sequence[ast.stmt]) -> bool:
    """A mode that is set round a `yield` would stay set in the caller."""
    nodes = (node for statement in region for node in walk_scope(statement))
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in nodes)
