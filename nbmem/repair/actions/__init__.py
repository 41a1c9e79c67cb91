"""One module for each kind of `Action`, with `apply(bench, **arguments) -> Undo | None`.

An action that cannot be carried out raises `Refusal` and leaves everything as it was.
"""

import importlib

from nbmem.records import Action
from nbmem.repair.workbench import Undo, Workbench


def carry_out(action: Action, bench: Workbench) -> Undo | None:
    undo: Undo | None = importlib.import_module(f"{__name__}.{action.kind}").apply(bench, **action.arguments)
    return undo
