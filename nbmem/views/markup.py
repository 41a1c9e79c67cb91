"""The unit that all views are built of, and the one place where users' text is made safe."""

import re
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

_RULE = re.compile(r"\.nbmem-([\w-]+)\s*\{([^}]*)\}")
# Terminal escapes, and what UTF-8 cannot encode. Tabs and line feeds stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_BACKTICKS = re.compile("`([^`]+)`")
_GAPS = re.compile("^(?: *\0\n)+", re.MULTILINE)
_LONGEST_SENTENCE = 1200


class Piece(NamedTuple):
    """The same content as plain text and as HTML."""

    text: str = ""
    html: str = ""


NOTHING = Piece()
GAP = Piece("\0")  # an empty line in plain text, where HTML has margins; `standalone` merges neighbours


def asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


@cache
def _rules() -> dict[str, str]:
    return {name: re.sub(r"(?<=[:;,])\s+", "", body.strip()) for name, body in _RULE.findall(asset("style.css"))}


@cache
def _styled(classes: str) -> str:
    """The class attribute, and a style attribute that is left open."""
    names = classes.split()
    declarations = "".join(_rules()[name] for name in names)
    return f' class="{" ".join("nbmem-" + name for name in names)}" style="{declarations}'


def tag(name: str, classes: str, html: str = "", *, style: str = "", label: str = "") -> str:
    """An element with the rules of style.css inlined. A `label` makes it a picture with that description."""
    # The sanitizer drops ARIA attributes and keeps `title`.
    described = f' role="img" aria-label="{escape(label)}" title="{escape(label)}"' if label else ""
    return f'<{name}{_styled(classes)}{style}"{described}>{html}</{name}>'


def image(classes: str, source: str, alt: str) -> str:
    return f'<img{_styled(classes)}" alt="{escape(alt)}" src="{source}">'


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def clip(text: str, most: int) -> str:
    return printable(text if len(text) <= most else text[: most - 1] + "…")


def words(text: str, most: int = 200) -> Piece:
    """Text as it is, on one line."""
    text = clip(" ".join(text[: 4 * most].split()), most)
    return Piece(text, escape(text))


def sentence(text: str) -> Piece:
    """Prose, in which `backticks` mark code."""
    text = clip(text, _LONGEST_SENTENCE)
    return Piece(text, _BACKTICKS.sub(lambda match: tag("code", "mono name", match[1]), escape(text)))


def spanning(html: str, columns: int) -> str:
    """A table cell that heads the rows below it."""
    return f'<th{_styled("words group")}" colspan="{columns}">{html}</th>'


def span(classes: str, piece: Piece) -> Piece:
    return Piece(piece.text, tag("span", classes, piece.html)) if piece.html else piece


def block(classes: str, piece: Piece) -> Piece:
    return Piece(piece.text, tag("div", classes, piece.html)) if piece.html else piece


def inline(*pieces: Piece, between: str = " ") -> Piece:
    """Pieces along one line. Empty ones leave no trace."""
    return Piece(
        between.join(piece.text for piece in pieces if piece.text),
        between.join(piece.html for piece in pieces if piece.html),
    )


def stack(*pieces: Piece) -> Piece:
    """Blocks, one under another. Empty ones leave no trace."""
    return Piece("\n".join(piece.text for piece in pieces if piece.text), "".join(piece.html for piece in pieces))


def standalone(piece: Piece) -> Piece:
    """A piece made ready to display. The two outer classes keep MathJax 2 and 3 away from users' `$`."""
    text = _GAPS.sub("\n", piece.text + "\n").strip("\n")
    # In a Markdown export, an empty line would end the block of HTML.
    html = tag("div", "view", piece.html.replace("\n", "&#10;"))
    return Piece(text, f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>')


def bundle_of(piece: Piece) -> dict[str, str]:
    text, html = standalone(piece)
    return {"text/plain": text, "text/html": html}
