"""Headings, paragraphs, lists and tables."""

from collections.abc import Iterable, Sequence
from html import escape
from textwrap import indent
from typing import Literal, NamedTuple

from nbmem.views.markup import GAP, NOTHING, Piece, block, sentence, span, spanning, stack, tag, words


class Column(NamedTuple):
    title: str
    kind: Literal["words", "figure", "metered"] = "words"  # a metered figure has a bar after it


Row = list[Piece] | str  # a string is the title of the rows that follow


def headline(text: str) -> Piece:
    return block("headline", sentence(text))


def section(title: str, *body: Piece) -> Piece:
    """A titled part of a view, or nothing if it has no body."""
    return stack(GAP, block("heading", sentence(title)), *body) if any(piece.html for piece in body) else NOTHING


def paragraph(text: str, classes: str = "") -> Piece:
    return stack(GAP, block(f"paragraph {classes}", sentence(text))) if text else NOTHING


def command(text: str, classes: str = "") -> Piece:
    """A paragraph with something to type. Plain text drops the backticks, which would be copied with it."""
    piece = paragraph(text, classes)
    return Piece(piece.text.replace("`", ""), piece.html)


def remark(text: str) -> Piece:
    return block("quiet", sentence(text))


def notes(texts: Sequence[str]) -> Piece:
    return stack(GAP, block("paragraph small", stack(*map(remark, texts)))) if texts else NOTHING


def badge(text: str, tone: str) -> Piece:
    return span(f"badge {tone}", words(text))


def mark(text: str, tone: str) -> Piece:
    """A badge that stands out in plain text too."""
    piece = badge(text, tone)
    return Piece(f"[{piece.text}]", piece.html)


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


def table(columns: Sequence[Column], rows: Sequence[Row]) -> Piece:
    """Rows under their titles. A column with nothing in it is left out."""
    filled = [at for at in range(len(columns)) if any(row[at].text for row in rows if isinstance(row, list))]
    if not filled:
        return NOTHING
    columns = [columns[at] for at in filled]
    rows = [row if isinstance(row, str) else [row[at] for at in filled] for row in rows]
    return Piece(_text_table(columns, rows), _html_table(columns, rows))


def _text_table(columns: Sequence[Column], rows: Sequence[Row]) -> str:
    rows = [[words(column.title) for column in columns], *rows]
    widths = [max(len(row[at].text) for row in rows if isinstance(row, list)) for at in range(len(columns))]
    pads = [str.ljust if column.kind == "words" else str.rjust for column in columns]

    def line(row: Row) -> str:
        if isinstance(row, str):
            return sentence(row).text
        return "".join("  " + pad(cell.text, width) for cell, pad, width in zip(row, pads, widths, strict=True))

    return "\n".join(line(row).rstrip() for row in rows)


def _html_table(columns: Sequence[Column], rows: Sequence[Row]) -> str:
    kinds = ["words" if column.kind == "words" else "figure" for column in columns]

    def cells(row: Row) -> str:
        if isinstance(row, str):
            return spanning(sentence(row).html, len(columns))
        return "".join(tag("td", kind, cell.html) for kind, cell in zip(kinds, row, strict=True))

    titles = "".join(
        tag("th", f"{kind} th{' metered' if column.kind == 'metered' else ''}", words(column.title).html)
        for kind, column in zip(kinds, columns, strict=True)
    )
    head = tag("thead", "thead", tag("tr", "tr", titles))
    body = "".join(tag("tr", "tr", cells(row)) for row in rows)
    return tag("div", "scroll", tag("table", "table", f"{head}<tbody>{body}</tbody>"))
