"""Checks that run the user's code, and so have to wait until a fix is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass

from nbmem.diagnose.facts.batches.rows import take
from nbmem.diagnose.facts.dry_run.measure import OBJECTIVE, Measurement, Replay, measure_when_asked
from nbmem.diagnose.facts.dry_run.op_recorder import Trait
from nbmem.errors import Refusal
from nbmem.records import Action
from nbmem.repair.context import ActionContext


@dataclass(frozen=True)
class TrySlices(Action):
    """Run a model's call on a few rows, whole and in two parts, and refuse the fix unless the results agree."""

    model: str
    call: str
    wholes: Mapping[str, str]  # the expression for each name in `call` that stands for some rows
    variables: Mapping[str, str]  # the notebook's variable for each other name in these
    rows: int
    place: str
    may_draw: bool  # the fix has said that random numbers will differ

    def apply(self, context: ActionContext) -> None:
        namespace = context.shell.namespace
        try:
            scope = {name: namespace[variable] for name, variable in self.variables.items()}
            wholes = {name: eval(code, scope) for name, code in self.wholes.items()}
            model = eval(self.model, scope)
        except Exception as error:
            raise _taken_back(f"its input could not be made again ({type(error).__name__})") from None

        def run(part: slice) -> Mapping[str, object]:
            given = {name: take(whole, part, self.rows) for name, whole in wholes.items()}
            return {OBJECTIVE: eval(self.call, scope | given)}

        tried = measure_when_asked(namespace, model, Replay(run, self.rows), self.place)
        traits = tried.traits if tried else frozenset()
        if reason := obstacle_to_slices(traits, tried):
            raise _taken_back(reason)
        if "random" in traits and not self.may_draw:
            raise _taken_back("it draws random numbers")


def obstacle_to_slices(traits: frozenset[Trait], tried: Measurement | None) -> str | None:
    """Why slices might give other results than the whole."""
    if "batch-norm" in traits:
        return "its BatchNorm takes statistics over all the rows, as it does before `eval()`"
    if "stateful" in traits:
        return "each call updates a count, a list or a buffer"
    if not (tried and tried.compared):
        return "it could not be tried on a few rows"
    if OBJECTIVE not in tried.tensors:
        return "it returns more than one tensor"
    return None if tried.combinations.get(OBJECTIVE) == "rows" else "a row's result depends on the other rows"


def _taken_back(reason: str) -> Refusal:
    return Refusal(f"Slices of the input may give other results, so the fix was taken back: {reason}.")
