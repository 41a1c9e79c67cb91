"""Closes each figure where the loop or function that opened it has finished with it."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from nbmem.diagnose.evidence import Evidence
from nbmem.records import Cell, Edit
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import bound_names, calls, last_name, reached, root_name, walk_scope
from nbmem.source.parsing import Function, Loop, ParsedCell

_MAKERS = frozenset({"figure", "subplots", "subplot_mosaic", "matshow"})


class Opening(NamedTuple):
    """A call that opens a figure, in code that can run many times."""

    parsed: ParsedCell
    call: ast.Call
    block: Loop | Function  # the innermost around it

    @property
    def maker(self) -> str:
        return ast.unparse(self.call.func)

    @property
    def function(self) -> Function | None:
        return self.parsed.function_of(self.call)

    @property
    def subject(self) -> str:
        return f"`{self.maker}` in " + (f"`{self.function.name}()`" if self.function else "the loop")


def find_openings(evidence: Evidence) -> list[Opening]:
    return list(_calls_of(_MAKERS, evidence))


def close_each(openings: list[Opening], evidence: Evidence, *, show: bool) -> tuple[Edit, ...]:
    """With `show`, figures are displayed before they are closed, as they would have been at the end of the cell."""
    if not openings or any(map(_may_be_reopened, openings)) or _are_needed_later(evidence):
        raise UnsafeEdit("it is not known where the figures are opened, or other code comes back to them")
    blocks: dict[Loop | Function, list[Opening]] = {}
    for opening in _where_they_end(openings, evidence):
        blocks.setdefault(opening.block, []).append(opening)
    editors: dict[Cell, Editor] = {}
    (close, plt_import), (collect, gc_import) = evidence.spell("matplotlib.pyplot.close"), evidence.spell("gc.collect")
    for block, opened in blocks.items():
        if (parsed := opened[0].parsed).cell not in editors:
            editors[parsed.cell] = Editor(parsed).add_import(plt_import).add_import(gc_import)
        if not (show or calls(block, "savefig", "show")):
            raise UnsafeEdit("the figures are neither saved nor shown, so closing would lose them")
        lines = [f"{close.removesuffix('close')}show()"] if show else []
        lines += [f"{close}({_figure_name(opening)})" for opening in opened]
        editors[parsed.cell].insert_after(_last_use(opened), "\n".join([*lines, f"{collect}()"]))
    return tuple(editor.edit() for editor in editors.values())


def _may_be_reopened(opening: Opening) -> bool:
    """`plt.figure(number)` goes back to an open figure, unless the number is new on every pass."""
    given = keyword(opening.call, "num")
    number = (
        given.value if given else next(iter(opening.call.args), None) if last_name(opening.call) == "figure" else None
    )
    counter = getattr(opening.block, "target", None)
    return number is not None and (counter is None or ast.unparse(number) != ast.unparse(counter))


def _are_needed_later(evidence: Evidence) -> bool:
    """Whether code after the failed statement works on the figures that pyplot has open."""
    assert evidence.site is not None
    body = evidence.site.parsed.tree.body
    for statement in body[body.index(evidence.site.statement) + 1 :]:
        if calls(statement, "get_fignums"):
            return True
        if calls(statement, *_MAKERS):
            break
        if calls(statement, "savefig", "gcf", "gca"):
            return True
    return False


def _calls_of(names: frozenset[str], evidence: Evidence) -> Iterator[Opening]:
    if (site := evidence.site) is None:
        return
    definitions = filter(None, reached(evidence.cells, [site.statement], evidence.uses).values())
    for parsed, statement in dict.fromkeys([site, *definitions]):
        for call in calls(statement, *names):
            block = next((node for node in parsed.ancestors(call) if isinstance(node, Loop | Function)), None)
            owner = evidence.variables.get(root_name(call.func) or "")
            of_pyplot = owner is not None and owner.kind in ("module", "function")
            if block is not None and (of_pyplot or names != _MAKERS):
                yield Opening(parsed, call, block)


def _where_they_end(openings: list[Opening], evidence: Evidence) -> Iterator[Opening]:
    """A function that returns its figure leaves the closing to its callers."""
    pending, followed = list(openings), set()
    for opening in pending:
        block = opening.block
        if not (isinstance(block, Function) and _hands_on(opening)):
            yield opening
        elif block not in followed:
            followed.add(block)
            if not (callers := list(_calls_of(frozenset({block.name}), evidence))):
                raise UnsafeEdit("the figure is returned to code that cannot be changed")
            pending += callers


def _hands_on(opening: Opening) -> bool:
    """Whether the caller may go on with the figure: it is returned, or left as pyplot's current one."""
    names = bound_names(_statement(opening))
    returned = (node.value for part in opening.block.body for node in walk_scope(part) if isinstance(node, ast.Return))
    return not calls(opening.block, "savefig", "show") or any(
        node is opening.call or (isinstance(node, ast.Name) and node.id in names)
        for value in returned
        for node in ast.walk(value or ast.Pass())
    )


def _statement(opening: Opening) -> ast.stmt:
    statement = opening.parsed.enclosing(opening.call, ast.stmt)
    assert statement is not None
    return statement


def _figure_name(opening: Opening) -> str:
    """Empty for pyplot's current figure."""
    statement = _statement(opening)
    if statement not in opening.block.body or getattr(statement, "value", None) is not opening.call:
        raise UnsafeEdit("the figure is not opened on every pass, or is passed on at once")
    if isinstance(statement, ast.Expr):
        return ""
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    if last_name(opening.call) == "figure" and isinstance(target, ast.Name):
        return target.id
    if last_name(opening.call) in ("subplots", "subplot_mosaic") and isinstance(target, ast.Tuple):
        first = target.elts[0]
        if isinstance(first, ast.Name) and first.id != "_":
            return first.id
    if isinstance(target, ast.Name) and _is_saved(target.id, opening.block):
        return target.id
    if isinstance(target, ast.Name | ast.Tuple):
        return ""
    raise UnsafeEdit("the figure is stored for later")


def _is_saved(name: str, block: ast.AST) -> bool:
    return any(ast.unparse(call.func) == f"{name}.savefig" for call in calls(block, "savefig"))


def _last_use(opened: list[Opening]) -> ast.stmt:
    """The block's last statement that can be followed by another."""
    body = opened[0].block.body
    if len(opened) > 1 and not all(map(_figure_name, opened)):
        raise UnsafeEdit("there are several figures, and some have no name")
    if not isinstance(body[-1], ast.Return | ast.Continue | ast.Break):
        return body[-1]
    if len(body) < 2 or calls(body[-1], "savefig", "show", "gcf", "gca"):
        raise UnsafeEdit("the figure is used in the statement that leaves the block")
    return body[-2]
