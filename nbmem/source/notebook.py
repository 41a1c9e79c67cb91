"""The cells that have run, and the way back from compiled code to their lines."""

import ast
import linecache
from collections.abc import Iterator
from typing import NamedTuple

from nbmem.records import Cell
from nbmem.source.masking import header_length, split_lines
from nbmem.source.parsing import Function, parse

MOST_CELLS = 2000
MOST_CHARACTERS = 4_000_000
_MOST_EXCERPTS = 50
TIMED_FILES = ("<timed exec>", "<timed eval>")


class Origin(NamedTuple):
    """Where compiled code came from."""

    cell: Cell
    lines: list[int]  # for each line of the compiled text, its line in the editor

    def line(self, compiled_line: int) -> int:
        return self.lines[max(0, min(compiled_line, len(self.lines)) - 1)]


class Notebook:
    """The latest version of each cell, in the order in which they last ran."""

    def __init__(self) -> None:
        self._cells: dict[str, Cell] = {}
        self._characters = 0
        self._excerpts: dict[str, Cell] = {}

    @property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(self._cells.values())

    def add(self, cell: Cell) -> None:
        self._remove(_key(cell))
        self._cells[_key(cell)] = cell
        self._characters += len(cell.source)
        while len(self._cells) > MOST_CELLS or (self._characters > MOST_CHARACTERS and len(self._cells) > 1):
            self._remove(next(iter(self._cells)))

    def replace(self, old: Cell, new: Cell) -> None:
        """Put an edited cell in the place of the one that ran."""
        cells = [new if _key(cell) == _key(old) else cell for cell in self._cells.values()]
        self._cells = {_key(cell): cell for cell in cells}
        self._characters = sum(len(cell.source) for cell in self._cells.values())

    def latest(self, cell: Cell) -> Cell | None:
        return self._cells.get(_key(cell))

    def add_excerpt(self, text: str, cell: Cell) -> None:
        """Note that `text`, which has the cell's line numbers and only some of its statements, is about to run."""
        self._excerpts.pop(text, None)
        self._excerpts[text] = cell
        if len(self._excerpts) > _MOST_EXCERPTS:
            del self._excerpts[next(iter(self._excerpts))]

    def origin(self, filename: str, function: str, line: int) -> Origin | None:
        """The cell that code was compiled from. IPython's file names differ by version, so the texts are compared."""
        if filename in TIMED_FILES:
            return self._timed_origin(function, line)
        entry = linecache.cache.get(filename, ())
        # A cell has no modification time, except under IPython 7, which lists its cells instead.
        if len(entry) < 4 or (entry[1] is not None and filename not in getattr(linecache, "_ipython_cache", ())):
            return None
        compiled = [text.strip() for text in entry[2]]
        telling = max((text for text in compiled if not _is_transformed(text)), key=len, default="")
        for text, cell in self._texts():
            if telling in text:
                lines = split_lines(text)
                for skipped in range(header_length(lines) + 1):
                    if numbers := _align(compiled, lines, skipped):
                        return Origin(cell, numbers)
        return None

    def _timed_origin(self, function: str, line: int) -> Origin | None:
        """%%time compiles its body under a name that has no text behind it."""
        for _, cell in self._texts():
            lines = split_lines(cell.source)
            header = header_length(lines)
            if not any(text.startswith("%%time") for text in lines[:header]):
                if function == "<module>":
                    return None  # the running cell is the latest, so this came from a `%time` line
                continue
            start = _first_code_line(lines, header)
            origin = Origin(cell, list(range(start + 1, len(lines) + 1)))
            if origin.lines and (function.startswith("<") or _defines(cell, function, origin.line(line))):
                return origin
        return None

    def _texts(self) -> Iterator[tuple[str, Cell]]:
        for cell in reversed(self._cells.values()):
            yield cell.source, cell
            yield from ((text, cell) for text, whole in self._excerpts.items() if whole.source == cell.source)

    def _remove(self, key: str) -> None:
        if cell := self._cells.pop(key, None):
            self._characters -= len(cell.source)


def _key(cell: Cell) -> str:
    return cell.id or cell.source


def _is_transformed(compiled_line: str) -> bool:
    return "get_ipython()." in compiled_line or compiled_line.startswith("# %%")


def _first_code_line(lines: list[str], start: int) -> int:
    return next((index for index in range(start, len(lines)) if lines[index].strip()), len(lines))


def _align(compiled: list[str], lines: list[str], skipped: int) -> list[int] | None:
    numbers, index = [], _first_code_line(lines, skipped)
    for text in compiled:
        written = lines[index].strip() if index < len(lines) else ""
        numbers.append(index := index + 1)
        if text == written:
            continue
        if "get_ipython().run_cell_magic(" in text and written.startswith("%%"):
            return numbers if written[2:].split()[:1] == text.split("'")[1:2] else None
        if not (_is_transformed(text) and any(mark in written for mark in "%!?")):
            return None
        while index < len(lines) and lines[index - 1].rstrip().endswith("\\"):
            index += 1
    return numbers if _first_code_line(lines, index) >= len(lines) else None


def _defines(cell: Cell, function: str, line: int) -> bool:
    parsed = parse(cell)
    return parsed is not None and any(
        isinstance(node, Function) and node.name == function and node.lineno <= line <= (node.end_lineno or 0)
        for node in ast.walk(parsed.tree)
    )
