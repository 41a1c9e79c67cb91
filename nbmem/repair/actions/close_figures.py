"""Close the figures that the failed run opened, or all of pyplot's."""

import sys

from nbmem.holders.adapters.matplotlib import open_figures
from nbmem.repair.context import ActionContext, Undo


def apply(context: ActionContext, earlier_too: bool) -> Undo | None:
    for name, figure in open_figures():
        if earlier_too or name not in context.state.figures:
            sys.modules["matplotlib.pyplot"].close(figure)
    return (lambda: "Closed figures cannot be opened again.") if earlier_too else None
