"""A list, a dict, a running sum or a recurrent state keeps the autograd graph of every step.

**Evidence.** The running loop adds tensors with graphs to it, and those graphs still hold their saved activations. A
training loop that sums `loss` after `backward()` is not this cause, since the backward pass has freed them.

**Fix.** `.detach()` on what is added, which keeps the value, the dtype and the device. Where the sum is itself
differentiated later, detaching would change the training, so the advice is a backward pass for each step. A recurrent
state gets advice too: detaching it between chunks limits how far back the gradients reach.
"""

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.models.gradient_flow import Fate
from nbmem.diagnose.rewrites.kept_values import convert_kept
from nbmem.diagnose.rewrites.no_grad import flow_of
from nbmem.diagnose.running.accumulators import Accumulator, Accumulators, find_accumulators
from nbmem.records import Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.source.names import calls, last_name
from nbmem.units import MIB, format_bytes, listed, plural

_WORTH_SAYING = 4 * MIB
_SHARE_THAT_EXPLAINS = 1 / 3  # of all that is held


class GraphKeepers(Accumulators):
    """Those that hold graphs."""


def collect(live: Live) -> GraphKeepers | None:
    if live.evidence.held.part("activations") < _WORTH_SAYING:
        return None
    return GraphKeepers(one for one in find_accumulators(live) if one.graphs >= _WORTH_SAYING) or None


def judge(evidence: Evidence) -> Finding | None:
    if (keepers := evidence.fact(GraphKeepers)) is None:
        return None
    # Keepers that one loop fills share their graphs.
    largest = max(keepers, key=lambda one: one.graphs)
    fixes, advice = _remedies(evidence, keepers, largest.graphs)
    return Finding(
        "retained-graph",
        _summary(keepers, largest),
        culprits=tuple(one.name for one in keepers),
        fixes=fixes,
        advice=advice,
        strength=Strength.POSSIBLE if _is_one_sequence(largest) else _strength(evidence, largest.graphs),
        bytes=min(largest.graphs, evidence.held.part("activations")),
    )


def _summary(keepers: GraphKeepers, largest: Accumulator) -> str:
    addition, length = largest.additions[0], largest.steps
    line = addition.parsed.text(addition.statement).splitlines()[0]
    holds = f"holds {plural(length, 'item')} with their graphs" if length else "holds the graph of every step"
    others = [one.name for one in keepers if one is not largest]
    also = f" So {'do' if others[1:] else 'does'} {listed(others)}." if others else ""
    return f"Through `{line}`, `{largest.name}` {holds}: {format_bytes(largest.graphs)} of earlier activations.{also}"


def _is_one_sequence(one: Accumulator) -> bool:
    """A state that is carried along one training batch, whose backward pass comes after the loop, needs its graph."""
    addition = one.additions[0]
    loop = addition.parsed.parent(addition.statement)
    if not one.is_carried or loop is None or loop is one.scope.loops[-1]:
        return False
    return not any(last_name(call) in ("backward", "grad") for call in calls(loop))


def _strength(evidence: Evidence, graphs: int) -> Strength:
    if graphs < (evidence.shortfall or 0):
        return Strength.POSSIBLE
    held = evidence.held.total()
    return Strength.CERTAIN if graphs >= _SHARE_THAT_EXPLAINS * held else Strength.LIKELY


def _remedies(evidence: Evidence, keepers: GraphKeepers, frees: int) -> tuple[tuple[Fix, ...], tuple[Advice, ...]]:
    if states := [one for one in keepers if one.is_carried]:
        return (), (_truncate(states),)
    flow, names = flow_of(evidence), listed([one.name for one in keepers])
    additions = [addition for keeper in keepers for addition in keeper.additions]
    if any(flow.fate_of_variable(one.parsed, one.statement, one.target) is Fate.DIFFERENTIATED for one in additions):
        text = (
            f"A backward pass may go through {names}, so detaching would change the training. Call `backward()` on "
            "each step's share of the loss instead: the gradients add up, and each graph is freed at once."
        )
        return (), (Advice(text, "(loss / steps).backward()\ntotal += loss.detach()"),)
    title = f"Keep only detached values in {names}"
    # The fix resumes after a top-level loop that has ended, so it would never run the changed line.
    if not any(one.finished and not one.scope.function for one in keepers):
        try:
            edits = convert_kept(keepers, lambda value: value.has_graph, ".detach()")
            return (Fix(title, "same-results", frees=frees, edits=edits),), ()
        except UnsafeEdit:
            pass
    return (), (Advice(f"{title}: add `.detach()` to each tensor, or `.item()` to a single number."),)


def _truncate(states: list[Accumulator]) -> Advice:
    lines = (
        f"{one.name} = tuple(part.detach() for part in {one.name})"
        if one.value.kind != "tensor"
        else f"{one.name} = {one.name}.detach()"
        for one in states
    )
    text = (
        f"Detach {listed([one.name for one in states])} at the end of each step, after its backward pass, which then "
        "needs no `retain_graph`. The values carry on, and the gradients stop there."
    )
    return Advice(text, "\n".join(lines))
