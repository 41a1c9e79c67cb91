"""One module for each kind of `Action`, with `apply(context, **arguments) -> Undo | None`.

An action that cannot be carried out raises `Refusal` and leaves everything as it was.
"""

import importlib

from nbmem.records import Action
from nbmem.repair.context import ActionContext, Undo


def carry_out(action: Action, context: ActionContext) -> Undo | None:
    undo: Undo | None = importlib.import_module(f"{__name__}.{action.kind}").apply(context, **action.arguments)
    return undo
