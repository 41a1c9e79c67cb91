"""A whole dataset goes through one call, or is fed in one step.

**Evidence.** The failing call was given data that no loop had cut into batches, and the memory that it asked for grows
with the number of rows. This is recognised for torch models, products with a matrix of weights in numpy,
scikit-learn's `predict` and `transform`, Keras models, and TensorFlow's `Session.run`, nested lists included.

**Fix.** A torch model runs on slices, and the results are joined. The slice size is computed from the widest layer and
the room that there is, with a margin. This is offered only where no row's result depends on another: not with
BatchNorm in training mode, hooks, `batch_first=False`, a `forward` that may mix rows, or a backward pass to follow.
Everything else gets advice.
"""

import ast
from dataclasses import dataclass

from nbmem.diagnose.arrays.whole_datasets import WholeInput, find_feed, whole_dataset
from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.models.forward_pass import ForwardPass, find_forward_pass
from nbmem.diagnose.models.row_independence import mixes_rows, returns_one_tensor, uses_dropout
from nbmem.diagnose.rewrites.no_grad import awaits_backward, inference_only, place_no_grad
from nbmem.diagnose.rewrites.slices import TENSOR_FIELDS, per_slice, run_in_slices, slice_size
from nbmem.records import Action, Advice, Finding, Fix, Strength
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import calls, last_name
from nbmem.units import format_bytes, format_shape, plural

_SHARE_THAT_MATTERS = 0.2  # of all that is held
_USUAL_BATCH = 32


@dataclass(frozen=True)
class WholePass:
    forward: ForwardPass
    name: str
    obstacle: str | None  # why slices might give other results
    random: bool
    trusted: frozenset[str]


def collect(live: Live) -> WholePass | WholeInput | None:
    if (found := find_forward_pass(live)) is None:
        return find_feed(live)
    (forward, model), cells = found, live.evidence.cells
    if (name := whole_dataset(live.evidence, forward.rows)) is None:
        return None
    picks_field = last_name(forward.scope.parsed.parent(forward.call) or forward.call) in TENSOR_FIELDS
    obstacle = mixes_rows(model, cells)
    if not (obstacle or picks_field or returns_one_tensor(model, cells)):
        obstacle = "it may return more than one tensor"
    return WholePass(forward, name, obstacle, uses_dropout(model), inference_only(live))


def judge(evidence: Evidence) -> Finding | None:
    if whole := evidence.fact(WholePass):
        return _torch_finding(evidence, whole)
    return _feed_finding(evidence, feed) if (feed := evidence.fact(WholeInput)) else None


def _torch_finding(evidence: Evidence, whole: WholePass) -> Finding | None:
    forward, held = whole.forward, evidence.held.total()
    needed = max(forward.least, sum(row.part("activations") for row in evidence.held if "frame" in row.origins))
    if needed < _SHARE_THAT_MATTERS * min(held, evidence.total or held) and needed < (evidence.room or 0):
        return None
    model = forward.scope.parsed.text(forward.call.func)
    summary = (
        f"All {plural(forward.rows, 'row')} of `{whole.name}` go through `{model}` in one call. Its widest layer makes "
        f"about {format_bytes(forward.widest)} a row: {format_bytes(forward.widest * forward.rows)} at once."
    )
    size = slice_size(forward, (evidence.room or 0) - _results(evidence, forward), evidence.place)
    remedy = _slices(evidence, whole, size, needed)
    explains = forward.least > (evidence.room or 0) or not evidence.grad_enabled
    return Finding(
        "unbatched-input",
        summary,
        culprits=(whole.name, forward.text),
        fixes=(remedy,) if isinstance(remedy, Fix) else (),
        advice=(remedy,) if isinstance(remedy, Advice) else (),
        strength=Strength.CERTAIN if explains and needed >= _SHARE_THAT_MATTERS * held else Strength.LIKELY,
        bytes=needed,
    )


def _results(evidence: Evidence, forward: ForwardPass) -> int:
    """What the slices' results take in the place that ran out: once in pieces, and once joined."""
    piece = per_slice(forward)
    steps = {last_name(call) for call in calls(piece)} - {last_name(call) for call in calls(forward.call)}
    picks = isinstance(piece, ast.Subscript) or steps & {"argmax", "mean", "amax"}
    return 0 if picks or ("cpu" in steps and evidence.place != "host") else 2 * forward.output * forward.rows


def _slices(evidence: Evidence, whole: WholePass, size: int, needed: int) -> Fix | Advice:
    forward = whole.forward
    loop = f"for rows in {whole.name}.split({size or _USUAL_BATCH}):\n    ..."
    tracks = evidence.grad_enabled and any(one.requires_grad for one in (forward.model, *forward.inputs.values()))
    placement = place_no_grad(evidence, whole.trusted) if tracks else None
    if tracks and (placement is None or awaits_backward(evidence, placement, forward)):
        return Advice(
            "A backward pass may need these activations, so work in mini-batches. To keep one step for all the data, "
            "call `backward()` on each slice's share of the loss, and `step()` once after them all.",
            f"for rows in {whole.name}.split({max(1, size // 4) if size else _USUAL_BATCH}):\n    ...",
        )
    if size < 1:
        return Advice(
            "Run it on slices, and reduce or save each result at once: together they do not fit either.", loop
        )
    if whole.obstacle:
        return Advice(f"Run it on slices, if that gives the results that you want: {whole.obstacle}.", loop)
    try:
        editors = [placement.editor(evidence)] if placement else []
        cat, needed_import = evidence.spell("torch.cat")
        if not editors or editors[0].parsed is not forward.scope.parsed:
            editors.append(Editor(forward.scope.parsed).add_import(needed_import))
        run_in_slices(editors[-1], forward, size, cat)
        edits = tuple(editor.edit() for editor in editors)
    except UnsafeEdit:
        return Advice("Run it on slices under `torch.no_grad()`, and join the results with `torch.cat`.", loop)
    actions: tuple[Action, ...] = placement.actions if placement else ()
    return Fix(
        f"Run `{forward.scope.parsed.text(forward.call.func)}` on {plural(size, 'row')} at a time"
        + (", with gradients off" if placement else ""),
        "changes-numerics" if whole.random else "same-results",
        note="The model is in training mode, so dropout draws other random numbers." if whole.random else "",
        frees=needed - needed * size // forward.rows,
        edits=edits,
        actions=actions,
    )


def _feed_finding(evidence: Evidence, feed: WholeInput) -> Finding:
    failure, rows = evidence.failure, feed.shape[0]
    receiver = {"TensorFlow": "`Session.run`", "numpy": f"`{feed.scope.parsed.text(feed.scope.node).splitlines()[0]}`"}
    summary = f"All {plural(rows, 'row')} of `{feed.name}` go to "
    summary += (
        receiver.get(feed.library, "the model" if feed.method == "__call__" else f"`{feed.method}()`") + " at once"
    )
    if failure.requested:
        array = f"a {format_shape(failure.shape)} {failure.dtype} array" if failure.shape else "an array"
        how = f"which turns the nested lists into {array}" if feed.nested else f"which needs {array}"
        summary += f", {how} of {format_bytes(failure.requested)}: {format_bytes(failure.requested // rows)} a row"
    return Finding(
        "unbatched-input",
        summary + ".",
        culprits=tuple(filter(None, [feed.name, feed.placeholder])),
        advice=(_feed_advice(evidence, feed),),
        strength=Strength.CERTAIN if _is_beyond_freeing(evidence) and feed.library != "numpy" else Strength.LIKELY,
        bytes=failure.requested,
    )


def _is_beyond_freeing(evidence: Evidence) -> bool:
    """Whether the request is large beside all that could be freed for it."""
    named = evidence.held.total() - evidence.held.in_frames()
    return (evidence.failure.requested or 0) > _SHARE_THAT_MATTERS * named


def _feed_advice(evidence: Evidence, feed: WholeInput) -> Advice:
    rows, requested = feed.shape[0], evidence.failure.requested
    fitting = (evidence.room or 0) * rows // (8 * requested) if requested else _USUAL_BATCH
    size = 2 ** (max(1, min(fitting, rows // 2)).bit_length() - 1)
    loop, piece = f"for start in range(0, len({feed.name}), {size})", f"{feed.name}[start:start + {size}]"
    call = feed.scope.node
    callee = feed.scope.parsed.text(call.func) if isinstance(call, ast.Call) else "model"
    if feed.library == "TensorFlow":
        fetches = feed.scope.parsed.text(call.args[0]) if isinstance(call, ast.Call) and call.args else "..."
        code = f"{loop}:\n    {callee}({fetches}, feed_dict={{{feed.placeholder or '...'}: {piece}}})"
        return Advice(f"Feed {plural(size, 'row')} at each step, and slice the other feeds in the same way.", code)
    if feed.library == "Keras" and feed.method in ("fit", "predict", "evaluate"):
        return Advice("Keras copies an array whole before it batches it. Give it a `keras.utils.PyDataset` instead.")
    if feed.library == "Keras":
        method = {"train_on_batch": "fit", "test_on_batch": "evaluate"}.get(feed.method, "predict")
        model = callee.removesuffix(f".{feed.method}")
        arguments = feed.name if method == "predict" else f"{feed.name}, ..."
        return Advice(f"`{method}()` works in batches.", f"{model}.{method}({arguments}, batch_size={size})")
    if feed.library == "scikit-learn" and feed.method != "score":
        code = f"{evidence.spell('numpy.concatenate')[0]}([{callee}({piece}) {loop}])"
        return Advice(f"Give it {plural(size, 'row')} at a time, and join the results.", code)
    return Advice(
        f"Work on {plural(size, 'row')} at a time, and keep only each slice's result.",
        f"{loop}:\n    rows = {piece}\n    ...",
    )
