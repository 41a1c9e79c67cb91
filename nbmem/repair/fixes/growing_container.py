"""Moves the results that a loop collects on a GPU to the CPU, as they are added."""

import ast
from collections.abc import Iterator, Sequence

from nbmem.diagnose.facts.growth.accumulators import Accumulator, accumulators
from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.facts.scopes import running_scopes
from nbmem.records import Fix, Value
from nbmem.repair.kept_values import convert_kept
from nbmem.source.editing import UnsafeEdit
from nbmem.source.names import bound_names, global_reads, root_name, walk_scope
from nbmem.units import listed

_NOTE = "The tensors end up on the CPU, so later cells must move them back to use them with the model."


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix]:
    """Moves all the loop's collections, since predictions and labels are usually compared."""

    def on_device(value: Value) -> bool:
        return value.kind == "tensor" and value.place == scene.place

    if (growth := facts.growth) is None or scene.failure.resource != "gpu":
        return
    if (
        growth.bytes * (growth.planned or 1) // (growth.steps or growth.planned or 1)
        > scene.account.host.limit.free / 2
    ):
        return
    largest = next(one for one in accumulators(scene) if one.name == growth.name)
    beside = (one for one in accumulators(scene) if one.scope is largest.scope and one.additions)
    moved = [one for one in beside if any(map(on_device, filter(None, [one.last, *one.fields])))]
    if largest not in moved or (largest.finished and largest.scope and not largest.scope.function):
        raise UnsafeEdit("no line that will run again adds tensors to it")
    if any(one.graphs for one in moved) or _meets_the_device(moved, scene):
        raise UnsafeEdit("the results are needed on the device")
    title = f"Keep {listed([one.name for one in moved])} on the CPU"
    yield Fix(title, "same-results", _NOTE, frees=growth.bytes, edits=convert_kept(moved, on_device, ".cpu()"))


def _meets_the_device(moved: Sequence[Accumulator], scene: Scene) -> bool:
    """Whether a statement uses the collections, or what is made of them, together with something on the device."""
    names = {root_name(one.additions[0].target) for one in moved}
    adding = {addition.statement for one in moved for addition in one.additions}
    for scope in reversed(running_scopes(scene)):
        values = {**scene.variables, **scope.values}
        body = scope.function.body if scope.function else scope.parsed.tree.body
        if scope is not moved[0].scope and isinstance(scope.statement, ast.Assign):
            names |= bound_names(scope.statement)
            adding.add(scope.statement)
        for statement in (node for part in body for node in walk_scope(part) if isinstance(node, ast.stmt)):
            if statement in adding or hasattr(statement, "body") or not names & (read := global_reads(statement)):
                continue
            if any(name in values and values[name].place == scene.place for name in read - names):
                return True
            names |= bound_names(statement)
    return False
