"""One batch needs more memory than there is.

**Evidence.** The leading size of the failing tensors is a batch size that the notebook sets: a literal, variable,
attribute, key or default argument, a `DataLoader`, Hugging Face's `TrainingArguments`, a Lightning loader, or Keras's
`fit`, `evaluate` or `predict`. nbmem runs the step's forward pass on five rows of the real batch to learn what a row
costs, and then puts back the buffers, attributes and random state that this changed. Where that cannot be done
within a few seconds, it estimates from what the step held when it failed.

**Fix.** A torch training loop takes each batch in pieces and accumulates their gradients, and the trainers of Hugging
Face and Lightning do so by their own settings. The weights come out the same, to rounding, unless the step has
BatchNorm, dropout, a state that each call updates, or a loss that is not a mean or a sum over rows; the fix says
which. Otherwise the batch size is lowered, which changes training but not inference. When one row does not fit,
checkpointing and autocast come next.

On Linux, arrays under 32 MiB fragment the heap, so the size allows for its holes. Where they would take over a tenth
of the room, the fix also keeps large arrays off the heap for the rest of the kernel, which makes allocating them
somewhat slower.
"""

from nbmem.diagnose.batches.fixes import remedies
from nbmem.diagnose.batches.sizing import Budget, budget
from nbmem.diagnose.batches.survey import Survey, survey
from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.records import Finding, Strength
from nbmem.units import format_bytes, plural

_LEAST_SHARE = 0.4  # of the room, and of what earlier steps have piled up in it
_NOTABLE_HOLES = 0.2  # of the room; beyond it, the figures would not seem to add up
_LAST_STRAW = 10  # a batch that is less than one part in this many of all memory is not what filled it


def collect(live: Live) -> Survey | None:
    return survey(live)


def judge(evidence: Evidence) -> Finding | None:
    if (found := evidence.fact(Survey)) is None or (fit := budget(evidence, found)) is None:
        return None
    if not _is_to_blame(evidence, found, fit):
        return None
    fixes, advice = remedies(evidence, found, fit)
    return Finding(
        "batch-too-large",
        _summary(found, fit),
        culprits=(*found.batching.names[:4], str(found.batching.size)),
        fixes=fixes,
        advice=advice,
        strength=_strength(evidence, found, fit),
        bytes=fit.cost.at(found.rows),
    )


def _is_to_blame(evidence: Evidence, found: Survey, fit: Budget) -> bool:
    if fit.room <= 0 or (found.rows == 1 and not _is_a_piece(found)):
        return False
    if found.measurement and not fit.rows(2) and fit.predicted < 3 * found.measurement.weights:
        return False  # the weights have left no room for any batch
    is_the_steps = (evidence.failure.requested or 0) <= 2 * fit.predicted
    return is_the_steps and fit.predicted >= _LEAST_SHARE * (fit.room + found.piled)


def _is_a_piece(found: Survey) -> bool:
    """Whether a larger batch has already been cut down to this."""
    if found.framework:
        return found.framework.accumulation > 1
    return found.training and found.is_in_pieces


def _strength(evidence: Evidence, found: Survey, fit: Budget) -> Strength:
    need, held = fit.cost.at(found.rows), evidence.held
    idle = sum(row.bytes for row in held if "frame" not in row.origins and evidence.uses.isdisjoint(row.roots))
    if need * _LAST_STRAW < sum(row.bytes for row in held) or need <= idle:
        return Strength.POSSIBLE
    saves = evidence.grad_enabled and found.framework is None and found.measurement and found.measurement.weights
    needless_graph = bool(saves) and not found.training
    alone = fit.measured and fit.predicted >= 0.8 * (fit.room + found.piled + idle)
    return Strength.CERTAIN if alone and not needless_graph else Strength.LIKELY


def _summary(found: Survey, fit: Budget) -> str:
    batching, rows, need = found.batching, found.rows, fit.cost.at(found.rows)
    names, loader = batching.setting.names, batching.loader.name if batching.loader else None
    source, setting = f" from `{loader}`" if loader else "", f"`{names[0]}`" if names else ""
    if rows < batching.size:
        setting = f"{setting or 'the batch size'} is {batching.size:,}"
    source += f" ({setting})" if setting else ""
    start = f"A batch of {rows:,}{source} needs {'about' if fit.measured else 'perhaps'} {format_bytes(need)}"
    each = f", {format_bytes(need // rows)} a row" if rows > 1 else ""
    fitting = fit.rows(rows, found.batch_sizes if found.training else found.totals)
    verdict = f"enough for about {plural(fitting, 'row')}" if fitting else "not enough for one row"
    if fitting and fit.holes(fitting) > fit.room * _NOTABLE_HOLES:
        verdict += " once the heap has fragmented"
    beside = " beside the gradients and the optimizer's state" if found.coming else ""
    return f"{start}{each}. There is room for {format_bytes(fit.room)}{beside}, {verdict}."
