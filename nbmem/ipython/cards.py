"""The cards of a failure, its fix and the undoing of that, and what their buttons do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from nbmem.errors import Refusal
from nbmem.ipython.bridge import Bridge
from nbmem.ipython.card_output import CardOutput
from nbmem.records import Cell, Edit, Fix, Incident, Outcome
from nbmem.session import FixRunner, Session
from nbmem.shell import run_to_end
from nbmem.views.card import card_view
from nbmem.views.code import listing
from nbmem.views.markup import NOTHING
from nbmem.views.outcomes import outcome_body, outcome_view, undone_view

Warn = Callable[[str], None]


class _Card(NamedTuple):
    output: CardOutput
    key: object


class Cards:
    """Only the latest failure and the latest outcome have buttons, so widgets never pile up."""

    def __init__(self, session: Session, fix_runner: FixRunner, bridge: Bridge) -> None:
        self._session, self._shell, self._fix_runner, self._bridge = session, session.shell, fix_runner, bridge
        self._incident: _Card | None = None
        self._outcome: _Card | None = None
        self._clicked: CardOutput | None = None  # a click has no cell, so its cards go beneath the button

    def show_incident(self, incident: Incident) -> None:
        card, earlier = self._new_card(), self._incident
        is_open = self._open_incident() is incident and bool(incident.fixes or incident.unguarded)
        build = (lambda widgets: widgets.incident_card(incident, partial(self._apply, card))) if is_open else None
        card.output.put(card.key, card_view(incident), build)
        self._incident = card if is_open else None
        _remove_buttons(earlier)

    def show_outcome(self, outcome: Outcome) -> None:
        card, earlier = self._new_card(), self._outcome
        self._outcome = card
        self._draw_outcome(card, outcome)
        _remove_buttons(earlier)
        if outcome.edits and not outcome.in_place:
            self._edit_cells(outcome.edits, partial(self._outcome_edits_answered, card, outcome))

    def show_undone(self, message: str, edits: tuple[Edit, ...], card: _Card | None = None) -> None:
        output, key = card or self._new_card()

        def draw(refusal: str, *, in_place: bool) -> None:
            output.put(key, undone_view(message, edits, in_place=in_place, refusal=refusal))

        draw("", in_place=False)
        self.remove_outdated_buttons()
        self._bridge.send("changed")
        if edits:
            self._edit_cells(edits, lambda refusal: draw(refusal, in_place=not refusal))

    def remove_outdated_buttons(self) -> None:
        if self._incident and self._open_incident() is None:
            _remove_buttons(self._incident)
            self._incident = None
        if self._outcome and not self._fix_runner.can_undo:
            _remove_buttons(self._outcome)
            self._outcome = None

    def close(self) -> None:
        _remove_buttons(self._incident)
        _remove_buttons(self._outcome)

    def _new_card(self) -> _Card:
        return _Card(self._clicked or CardOutput(self._shell), object())

    def _open_incident(self) -> Incident | None:
        fixable = self._session.fixable
        return fixable.incident if fixable and not fixable.closed_because else None

    def _draw_outcome(self, card: _Card, outcome: Outcome) -> None:
        def build(widgets: Any) -> Any:
            return widgets.outcome_card(outcome_body(outcome), outcome.finished, partial(self._undo, card))

        card.output.put(card.key, outcome_view(outcome), build if card == self._outcome else None)

    def _outcome_edits_answered(self, card: _Card, outcome: Outcome, refusal: str) -> None:
        notes = (*outcome.notes, refusal) if refusal else outcome.notes
        self._draw_outcome(card, replace(outcome, in_place=not refusal, notes=notes))

    def _edit_cells(self, edits: Sequence[Edit], on_answer: Warn) -> None:
        """Have the extension put edits into their cells. Until it answers, the card shows the source to copy."""
        if all(edit.cell.id for edit in edits):
            self._bridge.ask("edit", on_answer, changes=[_change(edit.cell, edit.source) for edit in edits])

    def _undo(self, card: _Card) -> None:
        if card != self._outcome:
            raise Refusal("A later fix has been applied; only the last one can be undone.")
        self.show_undone(*self._fix_runner.undo(), card)

    def _apply(self, card: _Card, number: int, warn: Warn) -> None:
        self._session.require_turn()
        fix, incident = self._fix_runner.choose(number), self._open_incident()
        if card != self._incident or incident is None:
            raise Refusal("This card is out of date; `%nbmem why` shows the last failure.")
        cells = [incident.cell, *(edit.cell for edit in fix.edits if edit.cell != incident.cell)]
        if self._bridge.has_extension and all(cell.id for cell in cells):
            self._apply_in_place(fix, number, cells, warn)
        elif self._shell.awaits(fix.resume):
            choice = number if fix.guarded else "--unguarded"
            raise Refusal(f"This cell uses `await`; type `%nbmem fix {choice}` alone in a cell.")
        else:
            self._apply_beneath(card, fix)

    def _apply_in_place(self, fix: Fix, number: int, cells: Sequence[Cell], warn: Warn) -> None:
        def on_answer(refusal: str) -> None:
            if refusal:
                self._fix_runner.expect_nothing()
                warn(refusal)

        self._fix_runner.expect_in_place(number)
        self._bridge.ask("apply", on_answer, changes=[_change(cell, fix.edited(cell).source) for cell in cells])

    def _apply_beneath(self, card: _Card, fix: Fix) -> None:
        """Without the extension no cell can be run, so the rest of it runs here, into an Output widget."""
        output, area = card.output, _OutputArea(card.output)
        self._clicked = output
        try:
            with area.widget:  # which shows any exception, and swallows it
                try:
                    error = run_to_end(self._fix_runner.apply(fix))
                except Refusal as refusal:
                    self._session.tell([str(refusal)])
                    return
                if error is not None:
                    self._shell.show_traceback(error)
                self._shell.ipython.events.trigger("post_execute")  # where matplotlib shows its figures
                self._session.announce()
        finally:
            self._clicked = None
            self.remove_outdated_buttons()


class _OutputArea:
    """An Output widget beneath a card. What was printed into it is saved with the notebook."""

    def __init__(self, output: CardOutput) -> None:
        self._output = output
        if not output.put(self, NOTHING, self._build):
            raise Refusal("There is too little memory left to show the output here; type `%nbmem fix` in a cell.")

    def _build(self, widgets: Any) -> Any:
        self.widget = widgets.output()
        self.widget.observe(self._save, "outputs")
        return self.widget

    def _save(self, change: Any) -> None:
        printed = "".join(one.get("text") or one.get("data", {}).get("text/plain", "") for one in change.new)
        self._output.set_saved_form(self, listing(printed))


def _remove_buttons(card: _Card | None) -> None:
    if card is not None:
        card.output.remove_buttons(card.key)


def _change(cell: Cell, source: str) -> dict[str, str | None]:
    return {"cell": cell.id, "label": cell.label, "before": cell.source, "after": source}
