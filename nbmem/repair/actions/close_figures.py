"""Close the figures that the failed run opened, or all of pyplot's."""

import sys

from nbmem.holders.libraries.matplotlib import open_figures
from nbmem.repair.workbench import Undo, Workbench


def apply(bench: Workbench, earlier_too: bool) -> Undo | None:
    for name, figure in open_figures():
        if earlier_too or name not in bench.marks.figures:
            sys.modules["matplotlib.pyplot"].close(figure)
    return (lambda: "Closed figures cannot be opened again.") if earlier_too else None
