"""What the failed statement had begun, and how to take that back before it runs again."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Action
from nbmem.repair.actions.training import ClearGradients, Detach, DropUnusedState, ResetScalers, RestoreRandom
from nbmem.repair.actions.variables import Run
from nbmem.repair.resume.reset_variables import EMPTY_MAKERS, VariableResets
from nbmem.repair.resume.side_effects import FailedRun
from nbmem.source.changes import fresh_names, only_sets_modes, touches
from nbmem.source.names import Site, bound_names, calls, last_name
from nbmem.source.parsing import Function
from nbmem.units import listed, plural

_DRAWS_NOTHING = EMPTY_MAKERS | {"train", "eval", "zero_grad", "print", "time", "perf_counter", "DataLoader", "device"}
_SEEDING = ("seed", "manual_seed", "manual_seed_all", "set_seed", "seed_everything")


@dataclass
class Rewind:
    actions: list[Action] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what cannot be taken back
    done_inside: list[ast.stmt] = field(default_factory=list)  # statements of a failed `with` block that are skipped


def plan_rewind(scene: Scene, site: Site) -> Rewind:
    frame = scene.program.top_frame
    rewind = Rewind(done_inside=list(_done_inside(site.statement, frame)))
    run = FailedRun(scene, site, rewind.done_inside)
    _reset_variables(rewind, scene, site, run)
    _clear_autograd(rewind, scene, site, run)
    if scene.drift.drew_random_numbers:
        rewind.actions.extend(_repeat_random_draws(scene, site, rewind.done_inside))
    if scene.optimizer_steps and run.trains_lasting_weights():
        types = (scene.variables[name].type for name in scene.uses - run.fresh if name in scene.variables)
        scheduled = " and learning-rate schedule" if any("lr_scheduler" in name for name in types) else ""
        rewind.caveats.append(
            f"The failed run made {plural(scene.optimizer_steps, 'optimizer step')}, which cannot be taken back: "
            f"the loop starts again from the present weights{scheduled}."
        )
    if _failed_in_optimizer(scene) and not _failed_in_optimizer(scene, "_init_group"):
        rewind.caveats.append("The failure came in the middle of an optimizer step, which may have moved some weights.")
    if iterators := run.consumed_iterators():
        rewind.caveats.append(f"The failed run took items from {listed(iterators)}, and they will not come again.")
    if run.appended_to_a_file():
        rewind.caveats.append("What the failed run had appended to a file will be appended again.")
    if site.parsed.text(site.statement).startswith("%run"):
        rewind.caveats.append("The script runs again from its top.")
    return rewind


def _done_inside(statement: ast.stmt, frame: Frame | None) -> Iterator[ast.stmt]:
    """A block that only sets a mode can be entered again and resumed in the middle."""
    while frame and isinstance(statement, ast.With):
        failed = [inner for inner in statement.body if inner.lineno <= frame.line <= (inner.end_lineno or 0)]
        if len(failed) != 1 or not only_sets_modes(statement):
            return
        yield from statement.body[: statement.body.index(failed[0])]
        statement = failed[0]


def _reset_variables(rewind: Rewind, scene: Scene, site: Site, run: FailedRun) -> None:
    resets, stuck = VariableResets(scene, site, rewind.done_inside), run.altered_items()
    for name, changes in run.changes().items():
        if (actions := resets.reset(name, changes)) is not None:
            rewind.actions.extend(action for action in actions if action not in rewind.actions)
        elif name not in stuck and (not changes or any(touch.how != "store" for touch in changes)):
            stuck.append(name)
    if stuck := stuck + run.changed_in_files():
        rewind.caveats.append(f"The failed run may have changed {listed(stuck)}, and that will be done again on top.")


def _clear_autograd(rewind: Rewind, scene: Scene, site: Site, run: FailedRun) -> None:
    values = scene.variables
    fresh = fresh_names(touches(site.statement)) - bound_names(*rewind.done_inside)
    if graphs := sorted(name for name in fresh if name in values and values[name].has_graph):
        rewind.actions.append(Detach(f"Detach {listed(graphs)} from the failed step's graph", tuple(graphs)))
    if not run.may_have_run_backward():
        return
    used = sorted((scene.uses - fresh) & values.keys())
    in_scaler = any(frame.module.endswith("amp.grad_scaler") for frame in scene.frames)
    if in_scaler or any(values[name].type.endswith("GradScaler") for name in used):
        rewind.actions.append(ResetScalers("Take the GradScaler out of the failed step", tuple(used)))
    trained = tuple(name for name in used if values[name].kind in ("model", "optimizer"))
    if trained and run.calls("step", "zero_grad"):
        rewind.actions.append(ClearGradients("Clear the failed step's gradients", trained))
        if _failed_in_optimizer(scene, "_init_group"):
            description = "Drop the optimizer state that the failed step had half made"
            rewind.actions.append(DropUnusedState(description, trained))
    elif trained:
        rewind.caveats.append("The gradients that the failed run had added to are added to again.")


def _failed_in_optimizer(scene: Scene, function: str = "step") -> bool:
    """In one of torch's own update rules, and not in a closure or hook that it called."""
    own = takewhile(lambda frame: not frame.is_users, reversed(scene.frames))
    return any(frame.module.startswith("torch.optim.") and frame.function.endswith(function) for frame in own)


def _repeat_random_draws(scene: Scene, site: Site, done_inside: list[ast.stmt]) -> list[Action]:
    """So that a shuffle or dropout draws what it would have drawn, where the state before the statement is known."""
    body, seeds = site.parsed.tree.body, list[Action]()
    since_snapshot = [] if scene.drift.exact else body[: body.index(site.statement)]
    for statement in reversed([*since_snapshot, *done_inside]):
        made = set() if isinstance(statement, Function | ast.ClassDef) else set(map(last_name, calls(statement)))
        if made and made <= set(_SEEDING) and isinstance(statement, ast.Expr):
            seeds.append(Run(f"Run `{site.parsed.text(statement)}` again", ast.unparse(statement) + ";"))
        elif not made <= _DRAWS_NOTHING:
            return seeds[::-1]
    return [RestoreRandom("Put the random generators back as they were"), *seeds[::-1]]
