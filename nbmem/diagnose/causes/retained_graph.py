"""A list, a dict, a running sum or a recurrent state keeps the autograd graph of every step.

**Evidence.** The running loop adds tensors with graphs to it, and those graphs still hold their saved activations. A
training loop that sums `loss` after `backward()` is not this cause, since the backward pass has freed them. A
result from an earlier cell that still holds its graph is this cause too.

**Fix.** `.detach()` on what is added, which keeps the value, the dtype and the device. Where the sum is itself
differentiated later, detaching would change the training, so the advice is a backward pass for each step. A recurrent
state gets advice too: detaching it between chunks limits how far back the gradients reach.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.in_the_way import in_the_way, is_enough
from nbmem.records import Finding
from nbmem.units import format_bytes, listed, plural


def judge(facts: Facts) -> Finding | None:
    kept, idle = facts.kept_graphs, in_the_way(facts, facts.unused_of("graph"))
    if idle and not (kept and kept.bytes >= idle.bytes):
        summary = (
            f"{listed(idle.names)} {'were' if idle.names[1:] else 'was'} computed with gradients on, and the graph "
            f"still holds {format_bytes(idle.bytes)} of activations."
        )
        unneeded = is_enough(facts, idle.bytes, idle.made_now)
        return Finding("retained-graph", summary, idle.names, bytes=idle.bytes, unneeded=unneeded)
    if kept is None:
        return None
    name, *others = kept.names
    through = f"Through `{kept.line}`, " if kept.line else ""
    holds = f"holds {plural(kept.items, 'item')} with their graphs" if kept.items else "holds the graph of every step"
    also = f" So {'do' if others[1:] else 'does'} {listed(others)}." if others else ""
    summary = f"{through}`{name}` {holds}: {format_bytes(kept.bytes)} of earlier activations.{also}"
    return Finding("retained-graph", summary, kept.names, bytes=kept.bytes)
