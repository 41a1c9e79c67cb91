"""`%nbmem panel` for a front end without the extension: the same dashboard, inline, as ipywidgets."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nbmem.ipython.offers import FREE, Offer, Offers
from nbmem.ipython.pacing import Pacer
from nbmem.ipython.stage import Stage
from nbmem.records import Holder, Profile, Report
from nbmem.session import Session
from nbmem.units import MIB
from nbmem.views.accounts import account_view
from nbmem.views.blocks import paragraph, remark
from nbmem.views.history import history_view
from nbmem.views.holders import holder_line
from nbmem.views.markup import Piece, block, sentence, words
from nbmem.views.profiles import profile_top
from nbmem.views.reports import report_view
from nbmem.views.timeline import uses

_FRAME_INTERVAL = 0.5

Rows = list[tuple[Holder, list[Offer]]]


class Dashboard:
    """It cannot know whether anyone is looking, so it counts the holders again only when memory has changed."""

    def __init__(self, session: Session, offers: Offers) -> None:
        self._session, self._offers = session, offers
        self._stage = Stage(session.shell)
        self._pacer = Pacer(_FRAME_INTERVAL)
        self._rows: Rows = []
        self._levels: dict[str, int] = {}
        self._report = session.commands.report()
        self.is_live = self._stage.put(self, report_view(self._report), self._build)

    def run_started(self) -> None:
        self._pacer = Pacer(_FRAME_INTERVAL)

    def run_progressed(self, snapshot: Callable[[], Profile]) -> None:
        if self._pacer.is_due():
            self._kit.write(self._run, _run_view(snapshot()))

    def cell_ended(self) -> None:
        if (last := self._session.recorder.log.last) is None:
            return
        self._kit.write(self._run, _run_view(last))
        levels = {place: use.end for place, use in uses(last).items()}
        if any(abs(level - self._levels.get(place, 0)) >= MIB for place, level in levels.items()):
            self._levels = levels
            self._refresh()

    def close(self, piece: Piece | None = None) -> None:
        """Leave `piece` in its place, or else its last state."""
        self.is_live = False
        self._stage.put(self, piece or report_view(self._report))

    def _build(self, kit: Any) -> Any:
        self._kit = kit
        self._account, self._run, self._message, self._history = (kit.text() for _ in range(4))
        self._holders = kit.column([])
        self._warn = kit.warner(self._message)
        buttons = [
            self._button(FREE.label, partial(self._take_up, FREE)),
            self._button("Refresh", self._refresh),
            self._button("Stop updating", self.close),
        ]
        heading = kit.text(block("heading", words("Largest holders")))
        self._draw(self._report)
        parts = [self._account, self._run, heading, self._holders, kit.row(buttons, "buttons"), self._message]
        return kit.column([*parts, self._history], "box")

    def _button(self, label: str, action: Callable[[], None], style: str = "") -> Any:
        return self._kit.button(label, action, self._warn, style=style)

    def _refresh(self) -> None:
        self._session.require_turn()
        self._report = self._session.commands.report()
        self._draw(self._report)

    def _draw(self, report: Report) -> None:
        kit, rows = self._kit, self._offers.for_largest(report.holders)
        kit.write(self._account, account_view(report.account))
        kit.write(self._history, history_view(report.history))
        if rows != self._rows or not self._holders.children:
            self._rows = rows
            lines = [self._line(*row) for row in rows] or [kit.text(remark("Nothing of any size holds memory."))]
            kit.replace_children(self._holders, lines)

    def _line(self, holder: Holder, offers: Sequence[Offer]) -> Any:
        kit = self._kit
        line = kit.row([], "line")

        def offer_all() -> None:
            buttons = [self._button(one.label, partial(ask if one.question else self._take_up, one)) for one in offers]
            kit.replace_children(line, [kit.text(holder_line(holder)), *buttons])

        def ask(offer: Offer) -> None:
            # Cancel lands where Delete was, so that a double click deletes nothing.
            confirm = self._button(offer.label, partial(self._take_up, offer), "danger")
            question = kit.text(block("warning", sentence(offer.question)))
            kit.replace_children(line, [question, confirm, self._button("Cancel", offer_all)])

        offer_all()
        return line

    def _take_up(self, offer: Offer) -> None:
        self._kit.write(self._message, paragraph(self._offers.take_up(offer, self._show_progress)))
        self._refresh()

    def _show_progress(self, task: str, done: int, total: int) -> None:
        self._kit.write(self._message, paragraph(f"{task}: {done / max(total, 1):.0%}"))


def _run_view(profile: Profile) -> Piece:
    return block("paragraph", profile_top(profile))
