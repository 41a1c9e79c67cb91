"""Rewrites for a training step that does not fit even with a single row: checkpointing and mixed precision."""

import ast
import math

from nbmem.diagnose.facts.batches.steps import BatchStep
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Edit
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import calls

_FEWEST_LAYERS = 4


def under_autocast(scene: Scene, step: BatchStep) -> Edit:
    forward = step.statements[:-1]
    if not forward or any(calls(statement, "autocast") for statement in forward):
        raise UnsafeEdit("the forward pass has no statements of its own to put under autocast")
    (autocast, needed_import), (dtype, _) = scene.spell("torch.autocast"), scene.spell("torch.bfloat16")
    device = "cpu" if scene.place == "host" else scene.place.partition(":")[0]
    header = f'with {autocast}("{device}", dtype={dtype}):'
    return Editor(step.parsed).wrap(forward, header).add_import(needed_import).edit()


def checkpoint_model(scene: Scene, step: BatchStep) -> Edit:
    """Only a `Sequential` shows from outside where it can be cut."""
    for call in (call for statement in step.statements for call in calls(statement)):
        layers = step.sequences.get(ast.unparse(call.func), 0)
        if layers >= _FEWEST_LAYERS and len(call.args) == 1 and not call.keywords:
            model, rows = step.parsed.text(call.func), step.parsed.text(call.args[0])
            text = f"checkpoint_sequential({model}, {round(math.sqrt(layers))}, {rows}, use_reentrant=False)"
            imported = "checkpoint_sequential" in scene.variables
            needed_import = "" if imported else "from torch.utils.checkpoint import checkpoint_sequential"
            return Editor(step.parsed).replace(call, text).add_import(needed_import).edit()
    raise UnsafeEdit("the step calls no Sequential")
