"""Parts of a cell to run on their own. The rest becomes comments, so that line numbers stay as in the editor."""

import ast
from collections.abc import Iterable

from nbmem.source.masking import header_length
from nbmem.source.parsing import ParsedCell, Span, first_line


def without(parsed: ParsedCell, skipped: Iterable[ast.stmt], *, keep_header: bool = True) -> str:
    """The cell less some statements. Where one shares a line with a statement that stays, it becomes `()`."""
    skipped = sorted(skipped, key=parsed.start)
    gone = {node for statement in skipped for node in ast.walk(statement)}
    staying = {
        line
        for node in ast.walk(parsed.tree)
        if isinstance(node, ast.stmt) and node not in gone
        for line in ((node.lineno,) if hasattr(node, "body") else (node.lineno, node.end_lineno))
    }
    lines = list(parsed.lines)
    commented = set() if keep_header else set(range(1, header_length(lines) + 1))
    for statement in reversed(skipped):
        own = range(first_line(statement), Span.of(statement).end_line + 1)
        if _shares_a_line(parsed, statement, skipped, staying):
            _blank_out(parsed, statement, lines)
        else:
            commented.update(own)
    return "".join(f"# {line}" if number in commented else line for number, line in enumerate(lines, 1))


def only(parsed: ParsedCell, kept: ast.stmt) -> str:
    """One top-level statement of the cell, without the cell's magics."""
    return without(parsed, (statement for statement in parsed.tree.body if statement is not kept), keep_header=False)


def _shares_a_line(parsed: ParsedCell, statement: ast.stmt, skipped: list[ast.stmt], staying: set[int | None]) -> bool:
    """Also by way of other skipped statements, as `a` does in `a; f(⏎); b`."""
    if parsed.starts_line(statement) and parsed.ends_line(statement):
        return False
    lines = {statement.lineno, statement.end_lineno}
    for other in [*skipped, *reversed(skipped)]:
        if lines & (own := {other.lineno, other.end_lineno}):
            lines |= own
    return bool(lines & staying)


def _blank_out(parsed: ParsedCell, statement: ast.stmt, lines: list[str]) -> None:
    first, last = statement.lineno, Span.of(statement).end_line
    start, end = parsed.start(statement) - parsed.line_start(first), parsed.end(statement) - parsed.line_start(last)
    before, after = lines[first - 1][:start], lines[last - 1][end:]
    if first == last:
        lines[first - 1] = before + "()".ljust(end - start) + after
    else:
        inner = [parsed.newline] * (last - first - 1)
        lines[first - 1 : last] = [f"{before}({parsed.newline}", *inner, ")".ljust(end) + after]
