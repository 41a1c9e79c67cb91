"""Inference runs with gradients on, so torch saves activations for a backward pass that never comes.

**Evidence.** Grad mode was on at the failing line, the graphs that the running code holds have saved activations, and
no `backward()` or `autograd.grad()` uses them: not in the function, not in any of its callers, not later in the cell.
`model.eval()` does not turn gradients off.

**Fix.** `@torch.no_grad()` on the function, or `with torch.no_grad():` round the loop or the statement. Code that
training and validation share gets `torch.set_grad_enabled(...)` with its own condition. The values are the same, but
they carry no graph. Where a cell that has not run yet may well call `backward()`, there is only advice.
"""

import ast
from dataclasses import dataclass

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.models.forward_pass import ForwardPass, find_forward_pass
from nbmem.diagnose.models.gradient_flow import attached
from nbmem.diagnose.rewrites.no_grad import Placement, awaits_backward, inference_only, place_no_grad
from nbmem.diagnose.running.accumulators import Accumulators, find_accumulators, vanished
from nbmem.diagnose.running.scopes import RunningScope, running_scopes
from nbmem.records import Advice, Finding, Fix, Holder, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.units import MIB, format_bytes, listed, plural

_WORTH_SAYING = 4 * MIB
_SHARE_THAT_EXPLAINS = 1 / 3  # of all that is held


@dataclass(frozen=True)
class Inference:
    forward: ForwardPass | None
    accumulators: Accumulators
    trusted: frozenset[str]


def collect(live: Live) -> Inference | None:
    if not live.evidence.grad_enabled or _saved(live.evidence) < _WORTH_SAYING:
        return None
    found = find_forward_pass(live)
    return Inference(found and found[0], find_accumulators(live), inference_only(live))


def judge(evidence: Evidence) -> Finding | None:
    if (facts := evidence.fact(Inference)) is None:
        return None
    saved = _saved(evidence)
    frees = saved - _in_use(evidence)
    if frees < max(_WORTH_SAYING, (evidence.shortfall or 0) // 10):
        return None
    if (placement := place_no_grad(evidence, facts.trusted)) is None:
        return None
    keepers = [one.name for one in facts.accumulators if one.graphs > saved / 10]
    fixes, advice = _remedies(evidence, placement, facts.forward, frees)
    culprits = [placement.scope.function.name, *keepers] if placement.scope.function else keepers
    return Finding(
        "missing-no-grad",
        _summary(placement, facts, keepers, saved),
        culprits=(*culprits, facts.forward.text if facts.forward else placement.scope.frame.text.strip()),
        fixes=fixes,
        advice=advice,
        strength=min(_strength(evidence, facts.forward, saved, frees), Strength.CERTAIN if fixes else Strength.LIKELY),
        bytes=saved,
    )


def _saved(evidence: Evidence) -> int:
    """The activations of the running code's graphs. Those that an earlier cell left behind are another matter."""
    scopes = running_scopes(evidence)
    names = set(evidence.uses).union(*(scope.step_names for scope in scopes))

    def is_running(row: Holder) -> bool:
        return "frame" in row.origins or bool(names.intersection(row.roots))

    named = sum(row.part("activations") for row in evidence.held if is_running(row))
    return named + (vanished(evidence) if any(map(_gathers_graphs, scopes)) else 0)


def _gathers_graphs(scope: RunningScope) -> bool:
    """Whether a comprehension was collecting a trainable model's outputs, which went with it."""
    elements = [node.value if isinstance(node, ast.DictComp) else node.elt for node in scope.comprehensions]
    called = (part.func for node in elements for part in attached(node) if isinstance(part, ast.Call))
    return any((value := scope.value(function)) and value.requires_grad for function in called)


def _in_use(evidence: Evidence) -> int:
    """The computed tensors that the running layers hold, and would hold with gradients off too."""
    inside = [frame for frame in evidence.frames if frame.function == "forward"]
    values = (value for frame in inside for value in frame.values.values())
    tensors = {value.identity: value for value in values if value.has_graph and value.place == evidence.place}
    return sum(value.bytes or 0 for value in tensors.values())


def _strength(evidence: Evidence, forward: ForwardPass | None, saved: int, frees: int) -> Strength:
    if frees < (evidence.shortfall or 0):
        return Strength.POSSIBLE
    room = max((evidence.free or 0) + saved, evidence.room or 0)
    if forward and forward.least > room:
        return Strength.POSSIBLE
    held = evidence.held.total()
    return Strength.CERTAIN if saved >= _SHARE_THAT_EXPLAINS * held else Strength.LIKELY


def _summary(placement: Placement, facts: Inference, keepers: list[str], saved: int) -> str:
    start = f"{placement.subject[0].upper()}{placement.subject[1:]} runs with gradients on and no backward pass follows"
    if keepers:
        length = next(one.steps for one in facts.accumulators if one.name == keepers[0])
        steps = plural(length, "step") if length else "every step"
        keep = "keep" if keepers[1:] else "keeps"
        return f"{start}, so {listed(keepers)} {keep} the activations of {steps} alive: {format_bytes(saved)}."
    what = f"`{facts.forward.text}`" if facts.forward else "it"
    hint = " `eval()` does not turn gradients off." if facts.forward and facts.forward.evaluating else ""
    return f"{start}, so {what} has saved {format_bytes(saved)} of activations for nothing.{hint}"


def _remedies(
    evidence: Evidence, placement: Placement, forward: ForwardPass | None, frees: int
) -> tuple[tuple[Fix, ...], tuple[Advice, ...]]:
    try:
        edit = placement.editor(evidence).edit()
    except UnsafeEdit:
        return (), (Advice(f"{placement.title}."),)
    if awaits_backward(evidence, placement, forward):
        return (), (Advice(f"{placement.title}, unless a later cell calls `backward()` on the result.", edit.source),)
    return (Fix(placement.title, "same-results", frees=frees, edits=(edit,), actions=placement.actions),), ()
