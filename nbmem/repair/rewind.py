"""What the failed statement had begun, and how to take that back before it runs again."""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.records import Action
from nbmem.repair.progress import Progress
from nbmem.source.changes import Touch, fresh_names, only_sets_modes, touches
from nbmem.source.names import Site, bound_names, calls, is_from, last_name, mentions, root_name
from nbmem.source.parsing import Function
from nbmem.units import listed, plural

_EMPTY_MAKERS = frozenset(
    {"list", "dict", "set", "tuple", "deque", "defaultdict", "Counter", "OrderedDict", "float", "int", "str", "len"}
    | {"range", "zeros", "zeros_like", "empty", "full", "ones", "tensor", "array", "DataFrame", "Series", "to", "cuda"}
)
_DRAWS_NOTHING = _EMPTY_MAKERS | {"train", "eval", "zero_grad", "print", "time", "perf_counter", "DataLoader", "device"}
_SEEDING = ("seed", "manual_seed", "manual_seed_all", "set_seed", "seed_everything")


@dataclass
class Rewind:
    actions: list[Action] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # what cannot be taken back
    done_inside: list[ast.stmt] = field(default_factory=list)  # statements of a failed `with` block that are skipped


def plan_rewind(evidence: Evidence, site: Site) -> Rewind:
    frame = next((one for one in evidence.frames if one.cell == evidence.cell and one.function == "<module>"), None)
    rewind = Rewind(done_inside=list(_done_inside(site.statement, frame)))
    progress = Progress(evidence, site, rewind.done_inside)
    _reset_accumulators(rewind, evidence, site, progress.changes())
    _clear_autograd(rewind, evidence, site, progress)
    if evidence.drew_random_numbers and not rewind.done_inside:
        rewind.actions.extend(_repeat_random_draws(site))
    if evidence.optimizer_steps and progress.trains_lasting_weights():
        rewind.caveats.append(
            f"The failed run made {plural(evidence.optimizer_steps, 'optimizer step')}, which cannot be taken back: "
            "the loop starts again from the present weights."
        )
    if iterators := progress.consumed_iterators():
        rewind.caveats.append(f"The failed run took items from {listed(iterators)}, and they will not come again.")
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


def _reset_accumulators(rewind: Rewind, evidence: Evidence, site: Site, changes: dict[str, list[Touch]]) -> None:
    stuck = []
    for name, changed in changes.items():
        actions = _initialise(name, evidence, site, rewind.done_inside) or _set_back(changed, evidence, site)
        if actions is not None:
            rewind.actions.extend(action for action in actions if action not in rewind.actions)
        elif any(touch.how != "store" for touch in changed):
            stuck.append(name)
    if stuck:
        rewind.caveats.append(f"The failed run may have changed {listed(stuck)}, and that will be done again on top.")


def _initialise(name: str, evidence: Evidence, site: Site, done_inside: list[ast.stmt]) -> list[Action] | None:
    """Run the name's initialiser again, if nothing but the failed statement has changed it since."""
    found = _last_change(name, evidence, site, done_inside)
    if found is None or not _is_initialiser(found.statement, evidence):
        return None
    names = sorted(bound_names(found.statement))
    if any(_last_change(other, evidence, site, done_inside) != found for other in names):
        return None
    if found.parsed.cell != site.parsed.cell and {name, f"len({name})"} & evidence.at_start.keys():
        return None  # an earlier run of this cell may have filled it, and its state at the start is known
    text = found.parsed.text(found.statement)
    return [Action("run", f"Run `{text}` again", {"code": ast.unparse(found.statement), "binds": names})]


def _last_change(name: str, evidence: Evidence, site: Site, done_inside: list[ast.stmt]) -> Site | None:
    inside = [Site(site.parsed, statement) for statement in reversed(done_inside)]
    earlier = (found for found in mentions(evidence.cells, name) if not is_from(found, site))
    return next((found for found in (*inside, *earlier) if _may_change(name, found.statement)), None)


def _may_change(name: str, statement: ast.stmt) -> bool:
    if any(touch.name == name and touch.how != "read" for touch in touches(statement)):
        return True
    passed = (
        argument for call in calls(statement) if last_name(call) not in ("print", "len") for argument in call.args
    )
    return not isinstance(statement, Function | ast.ClassDef) and name in map(root_name, passed)


def _is_initialiser(statement: ast.stmt, evidence: Evidence) -> bool:
    """`seen = 0`, `preds = []`, `meter = AverageMeter()`: never a model, an optimizer or data."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return False
    names = bound_names(statement)
    values = [evidence.variables[name] for name in names if name in evidence.variables]
    if any(
        value.kind in ("optimizer", "loader", "file") or (value.requires_grad and not value.has_graph)
        for value in values
    ):
        return False
    if isinstance(statement.value, ast.Call) and last_name(statement.value)[:1].isupper():
        given = [*statement.value.args, *(keyword.value for keyword in statement.value.keywords)]
        return all(isinstance(argument, ast.Constant) for argument in given)
    reads = [touch for touch in touches(statement.value) if touch.how == "read"]
    in_calls = {node for call in calls(statement.value) for node in ast.walk(call)}
    copies = [call for call in calls(statement.value) if last_name(call) in ("list", "dict", "set", "tensor", "array")]
    return (
        all(last_name(call) in _EMPTY_MAKERS for call in calls(statement.value))
        and all(
            touch.name not in names and (touch.target in in_calls or _is_module(touch, evidence)) for touch in reads
        )
        and not any(root_name(argument) in evidence.variables for call in copies for argument in call.args[:1])
    )


def _is_module(touch: Touch, evidence: Evidence) -> bool:
    return touch.name in evidence.variables and evidence.variables[touch.name].kind == "module"


def _set_back(changed: list[Touch], evidence: Evidence, site: Site) -> list[Action] | None:
    """Put a number or a list back as it was when the cell began."""
    last = _last_change(changed[0].name, evidence, site, [])
    if last is not None and last.parsed.cell == site.parsed.cell:
        return None
    actions = {}
    for touch in changed:
        path = ast.unparse(touch.target)
        if path not in evidence.at_start and touch.how != "grow" and evidence.at_start.get(f"len({touch.name})") == 0:
            path = touch.name
        number, length = evidence.at_start.get(path), evidence.at_start.get(f"len({path})")
        if number is not None:
            text = repr(number) if math.isfinite(number) else f"float('{number}')"
            actions[path] = Action("assign", f"Set `{path}` back to {number}", {"target": path, "value": text})
        elif length == 0 or (length is not None and touch.how == "grow"):
            description = f"Cut `{path}` back to {plural(int(length), 'item')}" if length else f"Empty `{path}`"
            actions[path] = Action("truncate", description, {"target": path, "length": length})
        elif touch.how != "store":
            return None
    return list(actions.values())


def _clear_autograd(rewind: Rewind, evidence: Evidence, site: Site, progress: Progress) -> None:
    values = evidence.variables
    fresh = fresh_names(touches(site.statement)) - bound_names(*rewind.done_inside)
    if graphs := sorted(name for name in fresh if name in values and values[name].has_graph):
        rewind.actions.append(
            Action("detach", f"Detach {listed(graphs)} from the failed step's graph", {"names": graphs})
        )
    if not progress.may_have_run_backward():
        return
    trained = sorted(
        name for name in evidence.uses - fresh if name in values and values[name].kind in ("model", "optimizer")
    )
    if trained and progress.calls("step", "zero_grad"):
        rewind.actions.append(Action("clear_gradients", "Clear the failed step's gradients", {"names": trained}))
    elif trained:
        rewind.caveats.append("The gradients that the failed run had added to are added to again.")


def _repeat_random_draws(site: Site) -> list[Action]:
    """So that a shuffle or dropout draws what it would have drawn, where the state before the statement is known."""
    body, seeds = site.parsed.tree.body, []
    for statement in reversed(body[: body.index(site.statement)]):
        made = set() if isinstance(statement, Function | ast.ClassDef) else set(map(last_name, calls(statement)))
        if made and made <= set(_SEEDING) and isinstance(statement, ast.Expr):
            seeds.append(
                Action("run", f"Run `{site.parsed.text(statement)}` again", {"code": ast.unparse(statement) + ";"})
            )
        elif not made <= _DRAWS_NOTHING:
            return seeds[::-1]
    return [Action("restore_random", "Put the random generators back as they were"), *seeds[::-1]]
