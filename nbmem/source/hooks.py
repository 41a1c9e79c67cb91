"""The hooks that the notebook gave to torch modules. They run with the model, though no line calls them."""

import ast
from collections.abc import Iterator, Sequence

from nbmem.records import Cell
from nbmem.source.names import calls
from nbmem.source.parsing import ParsedCell, parse

_REGISTRARS = ("register_forward_hook", "register_forward_pre_hook", "register_full_backward_hook")


def registered_hooks(cells: Sequence[Cell]) -> Iterator[tuple[ParsedCell, ast.expr]]:
    for parsed in filter(None, (parse(cell) for cell in cells if "_hook(" in cell.source)):
        yield from ((parsed, call.args[0]) for call in calls(parsed.tree, *_REGISTRARS) if call.args)
