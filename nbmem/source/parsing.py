"""A cell's syntax tree, with positions in the text that the user wrote."""

import ast
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, islice, takewhile
from typing import NamedTuple, TypeVar

from nbmem.records import Cell
from nbmem.source.masking import mask, split_lines

LONGEST_CELL = 200_000  # characters; parsing a longer one would take seconds and much memory

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Located = ast.stmt | ast.expr | ast.keyword | ast.arg
N = TypeVar("N", bound=ast.AST)


class Span(NamedTuple):
    """A node's position as `ast` gives it: lines from 1, columns in UTF-8 bytes."""

    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def of(cls, node: Located) -> "Span":
        return cls(node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


class ParsedCell:
    """A line magic or `!` line appears in the tree as a name made of underscores, and `%time f()` as `if 1: f()`."""

    def __init__(self, cell: Cell, masked: str, tree: ast.Module) -> None:
        self.cell, self.tree = cell, tree
        self.lines = split_lines(cell.source)
        self._masked_lines = split_lines(masked)
        self._line_starts = [0, *accumulate(map(len, self.lines))]

    def _nodes_on(self, line: int) -> list[ast.AST]:
        """All nodes of the top-level statements on a line."""
        body = self.tree.body
        start = bisect_left(body, line, key=lambda statement: statement.end_lineno or 0)
        on_line = takewhile(lambda statement: first_line(statement) <= line, islice(body, start, None))
        return [node for statement in on_line for node in ast.walk(statement)]

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Innermost first."""
        while (parent := self.parent(node)) is not None:
            yield (node := parent)

    def enclosing(self, node: ast.AST, *kinds: type[N]) -> N | None:
        """The node itself or its nearest ancestor of one of these kinds."""
        return next((found for found in (node, *self.ancestors(node)) if isinstance(found, kinds)), None)

    def function_of(self, node: ast.AST) -> Function | None:
        return next((found for found in self.ancestors(node) if isinstance(found, Function)), None)

    def top_level(self, node: ast.AST) -> ast.stmt:
        """The statement of the cell's own body that contains the node."""
        outermost = [node, *self.ancestors(node)][-2]
        assert isinstance(outermost, ast.stmt)
        return outermost

    def scope_of(self, node: ast.AST) -> ast.stmt:
        """The function that contains the node or, outside any, its top-level statement."""
        return self.function_of(node) or self.top_level(node)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statement and its neighbours."""
        blocks = (getattr(self.parent(statement), field, []) for field in ("body", "orelse", "finalbody"))
        return next(block for block in blocks if statement in block)

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost statement on a line; of several joined by `;`, the first."""
        found = None
        for node in self._nodes_on(line):
            on_line = isinstance(node, ast.stmt) and first_line(node) <= line <= (node.end_lineno or 0)
            if on_line and isinstance(node, ast.stmt) and (found is None or found in self.ancestors(node)):
                found = node
        return found

    def node_at(self, span: Span) -> ast.stmt | ast.expr | None:
        """The innermost statement or expression that covers a span."""
        found = None
        for node in self._nodes_on(span.line):
            if isinstance(node, ast.stmt | ast.expr):
                own = Span.of(node)
                if own[:2] <= span[:2] and span[2:] <= own[2:]:
                    found = node
        return found

    def line_start(self, line: int) -> int:
        return self._line_starts[line - 1]

    def start(self, node: Located) -> int:
        """The offset in the source at which a node starts; for a decorated definition, that of the first `@`."""
        if (line := first_line(node)) != node.lineno:
            return self.line_start(line) + self.lines[line - 1].find("@")
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self._offset(*Span.of(node)[2:])

    def text(self, node: Located) -> str:
        return self.cell.source[self.start(node) : self.end(node)]

    def indentation(self, node: Located) -> str:
        line = self.lines[first_line(node) - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def starts_line(self, node: Located) -> bool:
        return self.start(node) == self.line_start(first_line(node)) + len(self.indentation(node))

    def ends_line(self, node: Located) -> bool:
        rest = self.cell.source[self.end(node) : self.line_start(Span.of(node).end_line + 1)]
        return rest.strip().removeprefix(";").strip()[:1] in ("", "#")

    def is_magic(self, node: Located) -> bool:
        """Whether the node is, or starts as, a placeholder for a magic."""
        start = self.start(node) - self.line_start(line := first_line(node))
        return self._masked_lines[line - 1][start:] != self.lines[line - 1][start:]

    @cached_property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.cell.source else "\n"

    @cached_property
    def indent_unit(self) -> str:
        """One level of indentation, as this cell writes it."""
        for statement in self.tree.body:
            for inner in getattr(statement, "body", [])[:1]:
                if self.starts_line(inner):
                    return self.indentation(inner)
        return "    "

    def _offset(self, line: int, column: int) -> int:
        return self.line_start(line) + len(self._masked_lines[line - 1].encode()[:column].decode())


def first_line(node: Located) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def parse(cell: Cell) -> ParsedCell | None:
    """None when the cell is not Python, has a syntax error, or is too long.

    A cell that was parsed lately gives the same tree again, so its nodes compare by identity. Do not change them.
    """
    return _parse(cell) if len(cell.source) <= LONGEST_CELL else None


@lru_cache(maxsize=256)
def _parse(cell: Cell) -> ParsedCell | None:
    for reveal_statements in (True, False):
        if (masked := mask(cell.source, reveal_statements=reveal_statements)) is None:
            break
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user saw them when the cell ran
                return ParsedCell(cell, masked, ast.parse(masked))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None
