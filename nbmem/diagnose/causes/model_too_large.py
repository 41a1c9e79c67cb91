"""A torch model's weights, gradients and optimizer state do not fit, whatever the batch size.

**Evidence.** Their bytes, counted from the parameters and the optimizer's kind and options, against all the memory that
the model could have if nothing idle were in the way. This also covers a model that fails while it is built, loaded or
moved; of one that is half built, only a lower bound is known.

**Fix.** Advice only, since each way out changes the results: what half precision, a lighter optimizer and LoRA would
each come to, and whether that fits. Activations come on top of these figures.
"""

import ast
from collections.abc import Iterator

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.models.budget import LORA_RANK, Budget, measure_models
from nbmem.diagnose.rewrites.no_grad import flow_of
from nbmem.diagnose.running.accumulators import vanished
from nbmem.diagnose.running.scopes import running_scopes
from nbmem.records import Advice, Finding, Holder, Strength
from nbmem.units import format_bytes

_NEARLY_ALL = 0.9
_IDLE_SHARE_THAT_MATTERS = 0.25


def collect(live: Live) -> Budget | None:
    return measure_models(live)


def judge(evidence: Evidence) -> Finding | None:
    if (budget := evidence.fact(Budget)) is None or (capacity := _capacity(evidence)) is None:
        return None
    if budget.stage in ("building", "moving"):
        return _weights_alone(evidence, budget, capacity)
    trains = _trains(evidence, budget)
    parts = {"weights": budget.weights}
    if trains:
        parts |= {"gradients": budget.trainable, f"{budget.optimizer_type} state": budget.state}
        parts |= {"temporaries in `step()`": budget.scratch}
    needed = sum(parts.values())
    if needed < _NEARLY_ALL * capacity or (needed <= capacity and _idle(evidence, budget) > capacity - needed):
        return None
    terms = " + ".join(f"{label} {format_bytes(size)}" for label, size in parts.items() if size)
    name = budget.names[0] if budget.names else "the model"
    return Finding(
        "model-too-large",
        f"{'Training' if trains else 'Running'} `{name}` takes {format_bytes(needed)} before any activations "
        f"({terms}), and there is room for {format_bytes(capacity)}. "
        + ("A smaller batch cannot help." if needed > capacity else "That leaves next to nothing for a batch."),
        culprits=tuple(filter(None, [name, budget.optimizer if trains else "", *budget.names])),
        advice=tuple(
            _lighter_training(budget, capacity) if trains else _lighter_weights(budget.weights, budget, capacity)
        ),
        strength=Strength.CERTAIN if needed > capacity else Strength.LIKELY,
        bytes=needed,
    )


def _trains(evidence: Evidence, budget: Budget) -> bool:
    if budget.stage == "stepping" or any(frame.function == "backward" for frame in evidence.frames):
        return True
    if not evidence.grad_enabled or (site := evidence.site) is None:
        return False
    body = site.parsed.tree.body
    in_trainer = any(frame.function == "training_step" for frame in evidence.frames)
    return in_trainer or flow_of(evidence).differentiates(*body[body.index(site.statement) :])


def _is_needed_data(row: Holder, evidence: Evidence) -> bool:
    return bool(evidence.uses.intersection(row.roots)) and not row.part("weights") and not row.part("activations")


def _capacity(evidence: Evidence) -> int | None:
    """What the model could have with nothing in its way but the data that the cell uses."""
    data = sum(
        row.bytes - row.part("gradients") - row.part("optimizer state")
        for row in evidence.held
        if _is_needed_data(row, evidence)
    )
    if evidence.failure.resource == "host":
        # A dataset that crowds the model out is another matter.
        held = evidence.held.total()
        mapped = evidence.holders.at("disk").part("weights")  # `from_pretrained` leaves them in their file
        return (evidence.room or 0) - evidence.held.in_frames() + held + mapped - min(data, held // 4)
    if (device := evidence.device) is None or device.total is None:
        return None
    pools = sum(pool.bytes for pool in device.pools)
    context = max(0, device.own - (device.reserved or 0) - pools) if device.own else 0
    return min(device.total - context, device.cap or device.total) - min(data, device.total // 4)


def _idle(evidence: Evidence, budget: Budget) -> int:
    """What could make way: all that neither the failing code nor this model holds."""
    own = {name for name, value in evidence.variables.items() if value.identity in budget.identities}
    idle = (row for row in evidence.held if "frame" not in row.origins and not own.intersection(row.roots))
    device = evidence.device
    elsewhere = (
        (device.used or 0) - (device.own or device.used or 0) + sum(pool.bytes for pool in device.pools)
        if device
        else 0
    )
    return sum(row.bytes for row in idle if not _is_needed_data(row, evidence)) + elsewhere


def _weights_alone(evidence: Evidence, budget: Budget, capacity: int) -> Finding | None:
    weights, whole = budget.weights, budget.stage == "moving"
    if not whole:
        # Layers that no finished module held yet went as the error rose.
        weights += (evidence.failure.requested or 0) + vanished(evidence)
    if weights <= capacity and (whole or _idle(evidence, budget) >= _IDLE_SHARE_THAT_MATTERS * weights):
        return None
    if weights < capacity / 2:
        return None
    name = _name(evidence, budget)
    if whole:
        summary = f"The {budget.parameters:,} parameters of `{name}` alone take {format_bytes(weights)}"
    else:
        summary = f"Not yet fully built, `{name}` already needs at least {format_bytes(weights)} for its weights"
    room = f", and there is room for {format_bytes(capacity)}" if weights > capacity else ""
    return Finding(
        "model-too-large",
        f"{summary}{room}. Training with Adam takes four times the weights.",
        culprits=(name, *budget.names),
        advice=(*_lighter_weights(weights, budget, capacity if whole else None), *_largest_layer(evidence, weights)),
        strength=Strength.CERTAIN if weights > capacity else Strength.LIKELY,
        bytes=weights,
    )


def _name(evidence: Evidence, budget: Budget) -> str:
    """The variable that the model has, or was about to get."""
    if budget.names and budget.names[0] in evidence.variables:
        return budget.names[0]
    for scope in running_scopes(evidence):
        if isinstance(scope.statement, ast.Assign):
            return scope.parsed.text(scope.statement.targets[0])
    return budget.names[0] if budget.names else "the model"


def _largest_layer(evidence: Evidence, weights: int) -> Iterator[Advice]:
    requested, nearest = evidence.failure.requested or 0, evidence.nearest
    if nearest and nearest.parsed and isinstance(node := nearest.node, ast.Call) and requested > weights / 2:
        yield Advice(
            f"`{nearest.parsed.text(node)}` asked for {format_bytes(requested)} in one piece: check its sizes."
        )


def _verdict(size: int, capacity: int | None) -> str:
    if capacity is None:
        return f"at least {format_bytes(size)}"
    return f"about {format_bytes(size)}, which {'fits' if size < _NEARLY_ALL * capacity else 'is still too much'}"


def _lighter_weights(weights: int, budget: Budget, capacity: int | None) -> Iterator[Advice]:
    parameters = weights // budget.itemsize
    if budget.itemsize > 2:
        yield Advice(f"In bfloat16 the weights take {_verdict(2 * parameters, capacity)}.")
    yield Advice(
        f"Quantised to 8 bits they take {_verdict(parameters, capacity)}; "
        f"to 4 bits, {_verdict(parameters // 2, capacity)}. LoRA can train on top of those."
    )


def _lighter_training(budget: Budget, capacity: int) -> Iterator[Advice]:
    lasting, plain = budget.weights + budget.trainable + budget.state, budget.weights + budget.trainable
    if budget.scratch >= budget.trainable and lasting < _NEARLY_ALL * capacity and budget.trainable:
        yield Advice(f"With `fused=True`, `step()` needs no temporaries: {_verdict(lasting, capacity)}.")
    if budget.itemsize > 2:
        halved = (lasting + budget.scratch) * 2 // budget.itemsize
        yield Advice(
            f"With the model itself in bfloat16: {_verdict(halved, capacity)}. Autocast keeps the weights as they are.",
            f"{budget.names[0]}.to(torch.bfloat16)" if budget.names and budget.names[0].isidentifier() else "",
        )
    if budget.state:
        eight_bit = _verdict(plain + budget.state // budget.itemsize, capacity)
        yield Advice(
            f"With SGD without momentum, or Adafactor: {_verdict(plain, capacity)}. With 8-bit state: {eight_bit}."
        )
    adapters = 4 * 4 * budget.adapters  # float32 weights, gradients and Adam's two states
    if adapters < budget.trainable + budget.state:
        yield Advice(
            f"With frozen weights and LoRA of rank {LORA_RANK} ({budget.adapters:,} trained parameters): "
            f"{_verdict(budget.weights + adapters, capacity)}."
        )
