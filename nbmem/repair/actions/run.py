"""Run a statement: an import or a constant that the fix adds, or an accumulator's initialiser."""

from collections.abc import Sequence

from nbmem.records import Cell
from nbmem.repair.context import ActionContext, Undo, is_light
from nbmem.units import listed


def apply(context: ActionContext, code: str, cell: Cell | None = None, binds: Sequence[str] = ()) -> Undo:
    namespace = context.shell.namespace
    kept = {name: namespace[name] for name in binds if name in namespace and is_light(namespace[name])}
    dropped = [name for name in binds if name in namespace and name not in kept]
    context.run(code, cell)

    def undo() -> str | None:
        namespace.update(kept)
        return f"What the failed run had put in {listed(dropped)} was too large to keep." if dropped else None

    return undo
