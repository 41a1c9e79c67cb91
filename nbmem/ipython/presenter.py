"""Shows the session's news in the notebook or the terminal."""

import sys
import time
from collections.abc import Callable

from IPython.display import DisplayHandle, display

from nbmem.ipython.bridge import Bridge
from nbmem.ipython.cards import Cards
from nbmem.ipython.options import NbMem
from nbmem.records import Edit, Incident, Outcome, Profile
from nbmem.session import Mender, Request, Session
from nbmem.shell import Shell
from nbmem.views import summary_line

_FRAME_INTERVAL = 0.25


class Presenter:
    def __init__(self, shell: Shell, options: NbMem) -> None:
        self._shell, self._options = shell, options
        self._live: DisplayHandle | None = None
        self._next_frame = 0.0

    def attach(self, session: Session, mender: Mender) -> None:
        self._session, self._mender = session, mender
        self._bridge = Bridge(self._shell)
        self._cards = Cards(session, mender, self._bridge)

    def cell_ended(self) -> None:
        self._cards.retire_outdated()

    def run_started(self, snapshot: Callable[[], Profile], request: Request | None) -> None:
        self._live = None
        if request and not request.quiet and self._shell.is_kernel:
            self._live = display(snapshot(), display_id=True)
            self._next_frame = time.monotonic() + _FRAME_INTERVAL

    def run_progressed(self, snapshot: Callable[[], Profile]) -> None:
        if self._live and time.monotonic() >= self._next_frame:
            self._next_frame = time.monotonic() + _FRAME_INTERVAL
            self._live.update(snapshot())

    def run_finished(self, profile: Profile, request: Request | None) -> None:
        if self._live:
            self._live.update(profile)
            self._live = None
        elif request and not request.quiet:
            display(profile)
        elif self._options.summary and not request:
            print(summary_line(profile))

    def incident_found(self, incident: Incident) -> None:
        self._cards.show_incident(incident)

    def fix_ended(self, outcome: Outcome) -> None:
        self._cards.show_outcome(outcome)

    def undone(self, message: str, edits: tuple[Edit, ...]) -> None:
        self._cards.show_undone(message, edits)

    def progress(self, task: str, done: int, total: int) -> None:
        print(f"\r{task}: {done / max(total, 1):.0%}", end="\n" if done >= total else "", flush=True)

    def notice(self, text: str) -> None:
        print(f"nbmem: {text}", file=sys.stderr)

    def show_panel(self) -> None:
        display(self._session.report())

    def close(self) -> None:
        self._cards.close()
        self._bridge.close()
        self._live = None
