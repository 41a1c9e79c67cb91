"""A list, dict, string, array or frame grows with each step of a loop, until memory is gone.

**Evidence.** The running loop adds to it, and it holds a large share of the memory, not counting what it shares with
other data. A comprehension's partial result has no name and is freed as the error rises, so it is measured by what
came back. The finding gives the rate and, where the loop's length is known, the size at its end.

**Fix.** Results that pile up on a GPU are moved to the CPU as they are added, if the host has room for them and the
rest of the cell does not mix them with tensors on the GPU. On the host there is only advice: keep less of each step,
write the results out, or join the pieces once.
"""

import ast
from dataclasses import dataclass
from textwrap import shorten

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.models.budget import Budget
from nbmem.diagnose.models.forward_pass import ForwardPass, find_forward_pass
from nbmem.diagnose.rewrites.kept_values import move_kept_to_cpu
from nbmem.diagnose.running.accumulators import Accumulator, Accumulators, find_accumulators, vanished
from nbmem.diagnose.running.scopes import RunningScope, length_of, running_scopes
from nbmem.records import Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.source.names import last_name
from nbmem.units import MIB, format_bytes, listed, plural

_WORTH_SAYING = 16 * MIB
_FEWEST_STEPS = 3
_FAR_MORE = 20  # times
_LONGEST_QUOTE = 80
_GATHERING = ("list", "tuple", "set", "dict", "sorted", "join")
_KEEP_LESS = "Keep only what you need from each step, or write each result to a file as it comes."


@dataclass(frozen=True)
class Growth:
    accumulators: Accumulators
    forward: ForwardPass | None


def collect(live: Live) -> Growth | None:
    accumulators = Accumulators(one for one in find_accumulators(live) if not one.is_carried)
    gathers = any(scope.comprehensions for scope in running_scopes(live.evidence))
    found = find_forward_pass(live) if gathers else None
    return Growth(accumulators, found[0] if found else None) if accumulators or found else None


def judge(evidence: Evidence) -> Finding | None:
    growth = evidence.fact(Growth)
    everything = growth.accumulators if growth else Accumulators()
    largest = max(everything, key=lambda one: _grown(evidence, one), default=None)
    grown = _grown(evidence, largest) if largest else 0
    if unnamed := _unnamed(evidence, grown):
        return unnamed
    if largest is None or grown < _WORTH_SAYING:
        return None
    growing = [one for one in everything if _grown(evidence, one) >= grown / 10]
    if (strength := _strength(evidence, largest, sum(_grown(evidence, one) for one in growing))) is None:
        return None
    fixes = _move_to_cpu(evidence, everything, largest)
    return Finding(
        "growing-container",
        _summary(evidence, largest, [one.name for one in growing if one is not largest]),
        culprits=(largest.name, *(one.name for one in growing)),
        fixes=fixes,
        advice=() if fixes else (_advice(evidence, largest),),
        strength=strength,
        bytes=grown,
    )


def _grown(evidence: Evidence, one: Accumulator) -> int:
    """What this run has added."""
    if one.value.kind in ("tensor", "ndarray", "table", "column") and not _is_rebuilt(one):
        return 0  # it is filled or summed in place
    size, length = one.bytes, one.value.length
    before = evidence.at_start.get(f"len({one.name})", 0)
    made_here = any(one.name in row.roots and row.made_in == evidence.cell.count for row in evidence.held)
    return size if made_here or not length or before > length else int(size * (length - before) / length)


def _is_rebuilt(one: Accumulator) -> bool:
    """Whether each step copies all of it into a longer one."""
    for addition in one.additions:
        match addition.statement:
            case ast.Assign(_, ast.Call() | ast.IfExp()) if addition.how == "builds":
                return True
            case ast.Assign([ast.Subscript(ast.Attribute(_, "loc"), ast.Call(ast.Name("len")))]):
                return True
    return False


def _strength(evidence: Evidence, largest: Accumulator, grown: int) -> Strength | None:
    requested, held = evidence.failure.requested or 0, evidence.held.total()
    copies_it = largest.finished or largest.additions[0].how == "builds"
    if requested > (_FEWEST_STEPS if copies_it else 1) * grown or (length_of(largest.value) or _FEWEST_STEPS) < 2:
        return None  # one step is too large by itself
    # Once the loop has ended, it accounts for the failure only if the request is a second copy of it.
    accounts = grown / 2 < requested <= grown * 1.1 if largest.finished else copies_it or requested <= grown / 2
    if grown >= held / 2 and accounts:
        return Strength.CERTAIN
    return Strength.LIKELY if grown >= held / 5 else Strength.POSSIBLE


def _summary(evidence: Evidence, one: Accumulator, others: list[str]) -> str:
    size, count = one.bytes, length_of(one.value)
    noun = "row" if one.value.shape else {"text": "character", "bytes": "byte"}.get(one.value.kind, "item")
    summary = f"`{one.name}` {'grew' if one.finished else 'grows'} with each step and holds {format_bytes(size)}"
    if count:
        summary += f" in {plural(count, noun)}"
    done, planned = _steps(evidence, one)
    if count and noun == "item" and (done in (None, count) or one.additions[0].how == "items"):
        summary += f", about {format_bytes(size // count)} each"
    elif done:
        summary += f", about {format_bytes(size // done)} a step"
    elif evidence.profile.seconds > 0:
        summary += f", at about {format_bytes(int(_grown(evidence, one) / evidence.profile.seconds))} a second"
    if one.finished:
        return f"{summary}. The failing line needs {format_bytes(evidence.failure.requested or size)} more beside it."
    if done and planned and planned > done:
        summary += f"; all {plural(planned, 'step')} would come to about {format_bytes(size * planned // done)}"
    if _is_rebuilt(one):
        return f"{summary}. Each step copies all of it, so it needs twice that."
    return f"{summary}." + (f" {listed(others)} {'grow' if others[1:] else 'grows'} too." if others else "")


def _steps(evidence: Evidence, one: Accumulator) -> tuple[int | None, int | None]:
    """How many steps have added to it, and how many there are in all, where one plain loop tells."""
    scope, addition = one.scope, one.additions[0]
    if (
        len(scope.loops) != 1
        or not isinstance(loop := scope.loops[0], ast.For)
        or evidence.at_start.get(f"len({one.name})")
    ):
        return None, None
    if sum(len(other.loops) for other in running_scopes(evidence)) > 1 or addition.statement not in loop.body:
        return None, None
    source, counter = loop.iter, loop.target
    while isinstance(source, ast.Call) and last_name(source) in ("enumerate", "tqdm") and source.args:
        counter = counter.elts[0] if isinstance(counter, ast.Tuple) and last_name(source) == "enumerate" else counter
        source = source.args[0]
    steps, value = _range(source, scope), scope.value(source)
    planned = len(steps) if steps else length_of(value)
    if addition.how == "items" and len(one.additions) == 1 and one.value.kind == "list":
        return one.value.length, planned
    position = (reached := scope.value(counter)) and reached.literal
    if not isinstance(position, int):
        return None, planned
    return (
        position if counter is not loop.target else steps.index(position) if steps and position in steps else None
    ), planned


def _range(node: ast.expr, scope: RunningScope) -> range | None:
    if not isinstance(node, ast.Call) or last_name(node) not in ("range", "trange"):
        return None
    bounds = [_integer(argument, scope) for argument in node.args]
    known = [bound for bound in bounds if bound is not None]
    return range(*known) if known and known == bounds and known[2:] != [0] else None


def _integer(node: ast.expr, scope: RunningScope) -> int | None:
    match node:
        case ast.Constant(int() as number):
            return number
        case ast.Call(ast.Name("len"), [sized]) if value := scope.value(sized):
            return length_of(value)
    return value.literal if (value := scope.value(node)) and isinstance(value.literal, int) else None


def _advice(evidence: Evidence, one: Accumulator) -> Advice:
    if evidence.failure.resource == "gpu":
        return Advice(f"Move each result off the GPU with `.cpu()` before it goes into `{one.name}`. {_KEEP_LESS}")
    if one.finished:
        return Advice("Allocate the whole result first and fill it step by step, so that it is held only once.")
    if _is_rebuilt(one):
        return Advice(f"Collect the pieces in a list and join them once, if the result fits. {_KEEP_LESS}")
    if one.value.kind in ("text", "bytes"):
        return Advice("Write each piece to a file as it comes.")
    return Advice(_KEEP_LESS + " A generator hands the items on one at a time.")


def _move_to_cpu(evidence: Evidence, everything: Accumulators, largest: Accumulator) -> tuple[Fix, ...]:
    size, (done, planned) = largest.bytes, _steps(evidence, largest)
    at_end = size * planned // done if done and planned else size
    if evidence.failure.resource != "gpu" or at_end > evidence.account.host.limit.free / 2:
        return ()
    try:
        names, edits = move_kept_to_cpu(evidence, everything, largest)
    except UnsafeEdit:
        return ()
    note = "The tensors end up on the CPU, so later cells must move them back to use them with the model."
    return (Fix(f"Keep {listed(names)} on the CPU", "same-results", note, frees=size, edits=edits),)


def _unnamed(evidence: Evidence, named: int) -> Finding | None:
    """A comprehension, or a call such as `list(...)`, whose partial result went as the error rose."""
    gathering = [(scope, node) for scope in running_scopes(evidence) if (node := _gathering(scope))]
    size = vanished(evidence) if gathering else 0
    if size < max(_WORTH_SAYING, 2 * named, 2 * (evidence.failure.requested or 0)) or _was_not_results(evidence, size):
        return None
    scope, node = gathering[0]
    text = shorten(scope.parsed.text(node), _LONGEST_QUOTE, placeholder="…")
    targets = [scope.parsed.text(target) for target in getattr(scope.statement, "targets", [])]
    seconds = evidence.profile.seconds
    rate = f", at about {format_bytes(int(size / seconds))} a second" if seconds > 0 else ""
    grows = "grows with each step" if isinstance(node, ast.Name) else "keeps every item that it makes"
    on_gpu = "Move each result off the GPU with `.cpu()`. " if evidence.failure.resource == "gpu" else ""
    # Without the size of the request, one step's temporaries could have taken it all.
    accounted = bool(evidence.failure.requested) and size >= evidence.held.total()
    return Finding(
        "growing-container",
        f"`{text}` {grows}, and had reached about {format_bytes(size)}{rate}. That partial result is already freed.",
        culprits=(*targets, text),
        advice=(Advice(f"{on_gpu}{_KEEP_LESS} A generator hands the items on one at a time."),),
        strength=Strength.CERTAIN if accounted else Strength.LIKELY,
        bytes=size,
    )


def _was_not_results(evidence: Evidence, size: int) -> bool:
    """Whether what went was a model's layers, or the graphs and temporaries of a few calls with small outputs."""
    if (budget := evidence.fact(Budget)) and budget.stage == "building":
        return True
    forward = growth.forward if (growth := evidence.fact(Growth)) else None
    if forward is None:
        return False
    builds_graphs = bool(evidence.grad_enabled) and forward.model.requires_grad
    few_calls = size < _FAR_MORE * forward.widest * forward.rows
    return forward.output * _FAR_MORE < forward.widest and (builds_graphs or few_calls)


def _gathering(scope: RunningScope) -> ast.expr | None:
    match scope.statement:
        case ast.AugAssign(ast.Name() as text) if scope.loops and scope.value(text) is None:
            return text  # Python extends a local string in place, and unbinds it if that fails
    if kept := [node for node in scope.comprehensions if not isinstance(node, ast.GeneratorExp)]:
        return kept[-1]
    around = [scope.node, *scope.parsed.ancestors(scope.node), getattr(scope.node, "value", None)]
    return next(
        (one for one in around if isinstance(one, ast.Call) and one.args and last_name(one) in _GATHERING), None
    )
