"""Every holder that the shell keeps alive, with the cells that made it and last used it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from types import FunctionType, ModuleType

from nbmem import tracebacks
from nbmem.holders.callees import is_users_module
from nbmem.holders.graph import Root
from nbmem.holders.passive import instance_dict, is_a
from nbmem.holders.scanning import scan
from nbmem.records import Cell, Holder, Holders, Origin
from nbmem.shell import Shell
from nbmem.source.names import last_binding, mentions

_ROWS_DATED = 60
_MOST_MODULE_GLOBALS = 500


def shell_roots(shell: Shell) -> list[Root]:
    return [
        *(Root(name, value, "variable") for name, value in shell.variables().items()),
        *(Root(name, value, "output") for name, value in shell.outputs().items()),
    ]


def module_roots() -> list[Root]:
    """The data that the user's own files keep in their globals."""
    own = ((name, module) for name, module in list(sys.modules.items()) if name != "__main__" and is_users_module(name))
    roots = (
        Root(f"{module_name}.{name}", value, "library")
        for module_name, module in own
        for name, value in list(instance_dict(module).items())
        if type(name) is str and not name.startswith("__") and not is_a(value, type, ModuleType, FunctionType)
    )
    return list(islice(roots, _MOST_MODULE_GLOBALS))


def frame_roots(error: BaseException, origin: Origin) -> list[Root]:
    return [Root(name, value, origin, function) for function, name, value in tracebacks.frame_locals(error)]


def scan_shell(shell: Shell, cells: Sequence[Cell], failure: BaseException | None = None) -> Holders:
    """The frames are those of `failure` if one is given, and otherwise those of IPython's last error."""
    roots = shell_roots(shell)
    if (error := failure or shell.last_error()) is not None:
        roots += frame_roots(error, "frame" if failure else "traceback")
    found = scan([*roots, *module_roots()])
    cells = [cell for cell in cells if not cell.source.lstrip().startswith("%nbmem")]
    dated = tuple(_dated(row, cells) for row in found.rows[:_ROWS_DATED])
    return replace(found, rows=dated + found.rows[_ROWS_DATED:])


def _dated(holder: Holder, cells: Sequence[Cell]) -> Holder:
    names = holder.variables[:4]
    outputs = {one.name for one in holder.references if one.origin == "output"}
    shown = [cell.count for cell in cells if cell.count and f"Out[{cell.count}]" in outputs] if outputs else []
    bindings = (last_binding(cells, name) for name in names)
    uses = (next(mentions(cells, name), None) for name in names)
    made = shown + [site.parsed.cell.count for site in bindings if site and site.parsed.cell.count]
    used = shown + [site.parsed.cell.count for site in uses if site and site.parsed.cell.count]
    # Beside a variable, the arguments through which it was passed down are only noise.
    endings = tuple(one._replace(name="").label for one in holder.references if one.function)
    plain = [name for name in holder.names if holder.hidden or not name.endswith(endings)]
    return replace(
        holder,
        names=tuple(plain) or holder.names,
        made_in=min(made, default=None),
        last_used_in=max(used, default=None),
    )
