"""Cells as the user wrote them, and changes to them."""

import os
from dataclasses import dataclass

from nbmem.records.base import Record


@dataclass(frozen=True, slots=True)
class Cell(Record):
    source: str
    count: int | None = None  # the n of In[n]
    id: str | None = None  # the front end's id, which outlives edits
    path: str | None = None  # set for one of the user's files, which is read like a cell and never edited

    @property
    def label(self) -> str:
        if self.path:
            return self.path.removeprefix(os.path.join(os.getcwd(), ""))
        return "the cell" if self.count is None else f"In[{self.count}]"


@dataclass(frozen=True, slots=True)
class Splice(Record):
    """Put `text` in place of `source[start:end]`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class Edit(Record):
    """Splices to one cell, in order and not overlapping. All other text stays as it is."""

    cell: Cell
    splices: tuple[Splice, ...]

    @property
    def source(self) -> str:
        """The cell after the edit."""
        text = self.cell.source
        for splice in reversed(self.splices):
            text = text[: splice.start] + splice.text + text[splice.end :]
        return text

    @property
    def written(self) -> list[tuple[int, int]]:
        """Where each splice's text starts and ends in the edited cell."""
        spans, shift = [], 0
        for splice in self.splices:
            spans.append((splice.start + shift, splice.start + shift + len(splice.text)))
            shift += len(splice.text) - (splice.end - splice.start)
        return spans

    def between(self, start: int, end: int) -> str:
        """What the text between two offsets has become."""
        return self.source[self.moved(start) : self.moved(end)]

    def moved(self, offset: int) -> int:
        """Where an offset lands after the edit. Text inserted at that very offset comes after it."""
        shift = 0
        for splice in self.splices:
            if splice.start >= offset:
                break
            if splice.end > offset:
                return splice.start + shift
            shift += len(splice.text) - (splice.end - splice.start)
        return offset + shift
