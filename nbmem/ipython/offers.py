"""What can be done about the largest holders, the same in the sidebar and in the inline dashboard."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from nbmem.offload import Progress
from nbmem.records import Holder, Holders
from nbmem.session import Session
from nbmem.units import MIB, listed

_MOST_ROWS = 5
_MOST_MOVED_ROWS = 5


class Offer(NamedTuple):
    op: Literal["free", "offload", "restore", "delete"]
    label: str
    doing: str
    names: Sequence[str] = ()
    place: str | None = None
    question: str = ""  # to be asked first


class Errand(NamedTuple):
    """A click has no cell to print in, so what the session says meanwhile is collected here."""

    progress: Progress
    notices: list[str]


FREE = Offer("free", "Free hidden memory", "Freeing hidden memory")


class Offers:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.errand: Errand | None = None

    def for_largest(self, holders: Holders) -> list[tuple[Holder, list[Offer]]]:
        """The holders that take most memory, then some that have been moved and so could be restored."""
        variables, moved = self._session.shell.variables().keys(), self._session.commands.offloader.moved()
        large = [holder for holder in holders if holder.bytes >= MIB]
        shown = [holder for holder in large if holder.place != "disk"][:_MOST_ROWS]
        shown += [holder for holder in large if holder not in shown and _restorable(holder, moved)][:_MOST_MOVED_ROWS]
        return [
            (holder, _offers(holder, [root for root in holder.roots if root in variables], _restorable(holder, moved)))
            for holder in shown
        ]

    def take_up(self, offer: Offer, progress: Progress) -> str:
        """Returns what to tell the user."""
        self.errand = errand = Errand(progress, [])
        try:
            return " ".join([self._carry_out(offer), *errand.notices])
        finally:
            self.errand = None

    def _carry_out(self, offer: Offer) -> str:
        match offer.op:
            case "free":
                return self._session.commands.free()
            case "offload":
                return self._session.commands.offload(offer.names, offer.place)
            case "restore":
                return self._session.commands.restore(offer.names)
            case "delete":
                return self._session.commands.delete(offer.names)


def _restorable(holder: Holder, moved: frozenset[str]) -> list[str]:
    return sorted(moved.intersection((*holder.names, *holder.roots)))


def _offers(holder: Holder, variables: list[str], restorable: list[str]) -> list[Offer]:
    offers, names = [], listed(variables)
    if variables and holder.place != "disk":
        label = "Move to disk" if holder.place == "host" else "Move to CPU"
        # Moving takes every name of an object along, and a loss that only leads to a model is no name for it.
        offers.append(Offer("offload", label, f"Moving {listed(variables[:1])}", variables[:1], holder.place))
    if restorable:
        offers.append(Offer("restore", "Restore", f"Restoring {listed(restorable)}", restorable))
    if variables:
        question = f"Delete {listed(variables, len(variables))}? This cannot be undone."
        offers.append(Offer("delete", "Delete", f"Deleting {names}", variables, question=question))
    return offers
