"""The ipywidgets that cards are made of. Only `card_output` imports this, when the first card needs buttons."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import ipywidgets

from nbmem.errors import Refusal, contained
from nbmem.ipython.outputs import Bundle
from nbmem.records import Fix, Incident
from nbmem.views.blocks import paragraph, remark
from nbmem.views.card import MOST_FIXES, card_fold, card_head
from nbmem.views.fixes import change_preview, fix_row, preview_title
from nbmem.views.markup import NOTHING, Piece, block, standalone

Widget = Any
Warn = Callable[[str], None]


@cache
def _style(name: str) -> str:
    rules = re.sub(r"/\*.*?\*/", "", Path(__file__).with_name(name).read_text(encoding="utf-8"))
    return f"<style>{' '.join(rules.split())}</style>"


class RootBox:
    """The outermost widget of a `CardOutput`. It closes each widget that leaves it."""

    def __init__(self) -> None:
        self._style = ipywidgets.HTML(_style("widgets.css"))
        self._box = column([self._style], "live")
        view = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        self.bundle = {"application/vnd.jupyter.widget-view+json": view}

    def show(self, parts: Sequence[Widget | Piece]) -> None:
        replace_children(self._box, [self._style, *(text(part) if isinstance(part, Piece) else part for part in parts)])

    def static_fallback(self, bundle: Bundle) -> Bundle:
        hidden = f'<div class="nbmem-static-copy" style="display:none">{bundle["text/html"]}</div>'
        return {"text/plain": "", "text/html": _style("static_fallback.css") + hidden}

    def close(self) -> None:
        _close(self._box)


def replace_children(box: Widget, children: Sequence[Widget]) -> None:
    former, box.children = box.children, children
    for child in former:
        if child not in children:
            _close(child)


def _close(widget: Widget) -> None:
    """Closing a widget leaves the models of its children, layout and style behind."""
    parts = [*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)]
    widget.close()
    for part in filter(None, parts):
        _close(part)


def _classed(classes: str) -> list[str]:
    return [f"nbmem-{name}" for name in classes.split()]


def column(children: Sequence[Widget], classes: str = "") -> Widget:
    return ipywidgets.VBox(children, _dom_classes=_classed(classes))


def row(children: Sequence[Widget], classes: str) -> Widget:
    return ipywidgets.HBox(children, _dom_classes=_classed(classes))


def text(piece: Piece = NOTHING, classes: str = "") -> Widget:
    return ipywidgets.HTML(_html(piece), _dom_classes=_classed(classes))


def write(widget: Widget, piece: Piece) -> None:
    widget.value = _html(piece)


def _html(piece: Piece) -> str:
    return standalone(piece).html if piece.html else ""


def warner(widget: Widget) -> Warn:
    return lambda reason: write(widget, paragraph(reason, "warning"))


def button(label: str, action: Callable[[], None], warn: Warn, *, style: str = "") -> Widget:
    """`warn` is given the reason when the action is refused."""

    def clicked(_: Widget) -> None:
        with contained(f"The button “{label}”"):
            try:
                warn("")
                action()
            except Refusal as refusal:
                warn(str(refusal))

    widget = ipywidgets.Button(description=label, button_style=style)
    widget.on_click(clicked)
    return widget


def output() -> Widget:
    return ipywidgets.Output()


def incident_card(incident: Incident, apply: Callable[[int, Warn], None]) -> Widget:
    rows = [_fix_with_buttons(number, fix, apply) for number, fix in enumerate(incident.fixes[:MOST_FIXES], 1)]
    rows.append(text(card_fold(incident)))
    if fix := incident.unguarded:
        warn = warner(warning := text())
        link = button(fix.title, lambda: apply(len(incident.fixes) + 1, warn), warn)
        rows += [row([link, text(block("small", remark(fix.note)))], "unguarded"), warning]
    return column([text(card_head(incident)), *rows], "box box-failed")


def _fix_with_buttons(number: int, fix: Fix, apply: Callable[[int, Warn], None]) -> Widget:
    warning, preview, title = text(classes="under-row"), text(classes="under-row"), preview_title(fix)
    warn = warner(warning)

    def toggle_preview() -> None:
        opens = not preview.value
        write(preview, change_preview(fix) if opens else NOTHING)
        show.description = title.replace("Show", "Hide") if opens else title

    style = "primary" if number == 1 and fix.automatic else ""
    go = button("Apply and re-run", lambda: apply(number, warn), warn, style=style)
    show = button(title, toggle_preview, warn)
    top = row([text(fix_row(number, fix, preview=False)), row([go, show], "buttons under-row")], "fix")
    return column([top, warning, preview])


def outcome_card(body: Piece, finished: bool, undo: Callable[[], None]) -> Widget:
    warning = text()
    buttons = row([button("Undo", undo, warner(warning))], "buttons")
    return column([text(body), buttons, warning], f"box box-{'finished' if finished else 'failed'}")
