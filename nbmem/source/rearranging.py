"""Writes neighbouring statements out again in another order or depth, each with its comments."""

import ast
from collections.abc import Iterable, Sequence

from nbmem.records import Edit
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.parsing import ParsedCell, Span


class Rearranged:
    """Makes lines, which have their indentation and no line ending. Statements joined by `;` get a line each."""

    def __init__(self, parsed: ParsedCell, statements: Sequence[ast.stmt], inner: Edit) -> None:
        """`inner` holds changes within the statements."""
        self._parsed, self._inner, self._edited = parsed, inner, inner.source
        first, last = statements[0], statements[-1]
        self._first_line, self._last_line = first.lineno, Span.of(last).end_line
        parent = parsed.parent(first)
        neighbours = [node for node in ast.iter_child_nodes(parent or parsed.tree) if isinstance(node, ast.stmt)]
        self._leading = [node for node in neighbours[: neighbours.index(first)] if node.end_lineno == first.lineno]
        self._trailing = [node for node in neighbours[neighbours.index(last) + 1 :] if node.lineno == last.end_lineno]
        everything = [*self._leading, *statements, *self._trailing]
        if not parsed.starts_line(everything[0]) or not parsed.ends_line(everything[-1]):
            raise UnsafeEdit("the statements share a line with their header")
        if any(node.lineno != node.end_lineno for node in (*self._leading, *self._trailing)):
            raise UnsafeEdit("a statement on the same line goes on to another")
        texts = (node for one in statements for node in ast.walk(one) if isinstance(node, ast.Constant | ast.JoinedStr))
        if any(node.lineno != node.end_lineno for node in texts):
            raise UnsafeEdit("indenting would change a string of several lines")
        self._indentation = parsed.indentation(first)

    def new(self, code: Iterable[str]) -> list[str]:
        return [self._indentation + line for line in code]

    def own(self, statements: Iterable[ast.stmt]) -> list[str]:
        return [line for statement in statements for line in (*self._comments_above(statement), *self._of(statement))]

    def header(self, statement: ast.stmt) -> list[str]:
        """The first line of a block, such as an `if`."""
        first, *rest = self._of(statement)
        if not rest or not first.partition("#")[0].rstrip().endswith(":"):
            raise UnsafeEdit("the block's header is not a line of its own")
        return [*self._comments_above(statement), first]

    def deeper(self, lines: Iterable[str]) -> list[str]:
        outer = self._indentation
        return [
            outer + self._parsed.indent_unit + line[len(outer) :] if line.startswith(outer) and line.strip() else line
            for line in lines
        ]

    def replaced_by(self, lines: Sequence[str]) -> Editor:
        parsed = self._parsed
        end = parsed.line_start(self._last_line) + len(parsed.lines[self._last_line - 1].rstrip("\r\n"))
        text = parsed.newline.join([*self.own(self._leading), *lines, *self.own(self._trailing)])
        return Editor(parsed).splice(parsed.line_start(self._first_line), end, text)

    def _of(self, statement: ast.stmt) -> list[str]:
        parsed, end = self._parsed, self._parsed.end(statement)
        text = self._edited[self._inner.moved(parsed.start(statement)) : self._inner.moved(end)]
        rest = parsed.cell.source[end : parsed.line_start(Span.of(statement).end_line + 1)].rstrip("\r\n")
        whole = parsed.indentation(statement) + text + (rest if parsed.ends_line(statement) else "")
        return whole.split(parsed.newline)

    def _comments_above(self, statement: ast.stmt) -> list[str]:
        line = statement.lineno if self._parsed.starts_line(statement) else self._first_line
        above: list[str] = []
        while (line := line - 1) >= self._first_line and self._parsed.lines[line - 1].strip()[:1] in ("", "#"):
            above.insert(0, self._parsed.lines[line - 1].rstrip("\r\n"))
        return above
