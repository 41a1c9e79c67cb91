"""Headings, paragraphs, lists and tables."""

from collections.abc import Iterable, Sequence
from html import escape
from textwrap import indent
from typing import NamedTuple

from nbmem.views.markup import GAP, NOTHING, Piece, block, sentence, span, stack, tag, words


class Column(NamedTuple):
    title: str
    figures: bool = False  # aligned right, and never wrapped


def headline(text: str) -> Piece:
    return block("headline", sentence(text))


def section(title: str, *body: Piece) -> Piece:
    """A titled part of a view, or nothing if it has no body."""
    return stack(GAP, block("heading", sentence(title)), *body) if any(piece.html for piece in body) else NOTHING


def paragraph(text: str, classes: str = "") -> Piece:
    return stack(GAP, block(f"paragraph {classes}", sentence(text))) if text else NOTHING


def command(text: str) -> Piece:
    """A paragraph with something to type. Plain text drops the backticks, which would be copied with it."""
    piece = paragraph(text)
    return Piece(piece.text.replace("`", ""), piece.html)


def remark(text: str) -> Piece:
    return block("quiet", sentence(text))


def notes(texts: Sequence[str]) -> Piece:
    return stack(GAP, block("paragraph small", stack(*map(remark, texts)))) if texts else NOTHING


def badge(text: str, tone: str) -> Piece:
    return span(f"badge {tone}", words(text))


def indented(piece: Piece, spaces: int) -> Piece:
    """Indented in plain text only."""
    return Piece(indent(piece.text, " " * spaces), piece.html)


def numbered(texts: Iterable[str]) -> Piece:
    items = [sentence(text) for text in texts]
    if not items:
        return NOTHING
    text = "\n".join(f"  {number}. {item.text}" for number, item in enumerate(items, 1))
    return Piece(text, tag("ol", "list", "".join(f"<li>{item.html}</li>" for item in items)))


def folded(title: str, body: Piece) -> Piece:
    """What the reader can open. Plain text has no such thing, and goes without."""
    if not body.html:
        return NOTHING
    return Piece("", f"<details>{tag('summary', 'summary', escape(title))}{body.html}</details>")


def table(columns: Sequence[Column], rows: Sequence[Sequence[Piece]]) -> Piece:
    """Rows under their titles. A column with nothing in it is left out."""
    filled = [index for index in range(len(columns)) if any(row[index].text for row in rows)]
    if not filled:
        return NOTHING
    columns, rows = [columns[index] for index in filled], [[row[index] for index in filled] for row in rows]
    return Piece(_text_table(columns, rows), _html_table(columns, rows))


def _text_table(columns: Sequence[Column], rows: Sequence[Sequence[Piece]]) -> str:
    lines = [[column.title for column in columns], *([cell.text for cell in row] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    pads = [str.rjust if column.figures else str.ljust for column in columns]
    return "\n".join(
        "".join("  " + pad(cell, width) for cell, pad, width in zip(line, pads, widths, strict=True)).rstrip()
        for line in lines
    )


def _html_table(columns: Sequence[Column], rows: Sequence[Sequence[Piece]]) -> str:
    kinds = ["figure" if column.figures else "words" for column in columns]
    titles = "".join(tag("th", f"{kind} th", escape(column.title)) for kind, column in zip(kinds, columns, strict=True))
    body = "".join(
        tag("tr", "tr", "".join(tag("td", kind, cell.html) for kind, cell in zip(kinds, row, strict=True)))
        for row in rows
    )
    head = tag("thead", "thead", tag("tr", "tr", titles))
    return tag("div", "scroll", tag("table", "table", f"{head}<tbody>{body}</tbody>"))
