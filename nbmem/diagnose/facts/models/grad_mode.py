"""Whether torch was recording graphs where the failure happened, and whether a backward pass was to use them."""

import ast
import sys
from collections.abc import Iterator

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.diagnose.facts.scopes import running_scopes
from nbmem.holders.evaluation import truth
from nbmem.holders.passive import class_name
from nbmem.source.gradient_flow import GradientFlow
from nbmem.source.names import last_name

_MODES = {"no_grad": False, "inference_mode": False, "enable_grad": True}


@once
def grad_enabled(scene: Scene) -> bool:
    """The `with` blocks have exited by now, so the mode is read from what the frames were inside."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    return [bool(torch.is_grad_enabled()), *(mode for frame in scene.frames for mode in _settings(frame))][-1]


def _settings(frame: Frame) -> Iterator[bool]:
    context = getattr(frame.locals.get("ctx_factory"), "__self__", None)  # in the wrapper of `@torch.no_grad()`
    if (name := class_name(type(context))) in _MODES:
        yield _MODES[name]
    blocks = list(frame.parsed.ancestors(frame.node)) if frame.parsed and frame.node else []
    for mode in (item.context_expr for block in blocks[::-1] if isinstance(block, ast.With) for item in block.items):
        if (name := last_name(mode)) in _MODES:
            yield _MODES[name]
        elif name == "set_grad_enabled" and isinstance(mode, ast.Call) and mode.args:
            # Where the condition cannot be evaluated, a tensor with a graph shows what it came to.
            holds = truth(frame.evaluate(mode.args[0]))
            yield any(value.has_graph for value in frame.values.values()) if holds is None else holds


@once
def gradient_flow(scene: Scene) -> GradientFlow:
    values = dict(scene.variables)
    for scope in running_scopes(scene):
        values.update(scope.values)
    return GradientFlow(scene.program.sources, values)


@once
def is_training(scene: Scene) -> bool:
    """Whether a backward pass was running, or is to follow."""
    if any(frame.function == "backward" for frame in scene.frames):
        return True
    in_trainer = any(frame.function == "training_step" for frame in scene.frames)
    return grad_enabled(scene) and (in_trainer or gradient_flow(scene).differentiates(*scene.program.rest))
