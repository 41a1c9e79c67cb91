"""`%nbmem offload` and `restore`, and the panel's buttons."""

from collections.abc import Sequence
from typing import NamedTuple

from nbmem import tracebacks
from nbmem.diagnose.movable import Survey
from nbmem.diagnose.movable.blocks import Stay
from nbmem.errors import Refusal
from nbmem.holders.passive import MISSING, resolve
from nbmem.probes import Probes
from nbmem.probes.heap import collect_garbage
from nbmem.repair import Progress
from nbmem.repair.moving.porter import Moved, Porter
from nbmem.repair.moving.shelter import Shelter
from nbmem.repair.release import footprint, give_back, release_frames
from nbmem.shell import Shell
from nbmem.units import listed


class _Offloaded(NamedTuple):
    identity: int  # of what the name led to after the move
    stays: tuple[Stay, ...]


class Mover:
    """Keeps no object alive, except those that it has rescued."""

    def __init__(self, shell: Shell, probes: Probes, progress: Progress) -> None:
        self._shell, self._probes = shell, probes
        self._porter = Porter(probes, progress)
        self._offloaded: dict[str, _Offloaded] = {}
        self._shelter = Shelter(shell, self._porter)

    @property
    def folder(self) -> str | None:
        """Where spill files go; None for the user's cache folder."""
        return self._porter.folder

    @folder.setter
    def folder(self, folder: str | None) -> None:
        self._porter.folder = folder

    def moved(self) -> frozenset[str]:
        """The names that can be restored."""
        namespace = self._shell.namespace
        self._offloaded = {
            name: entry
            for name, entry in self._offloaded.items()
            if id(resolve(name, namespace)) == entry.identity and not all(stay.is_over() for stay in entry.stays)
        }
        return frozenset({*self._offloaded, *self._shelter.objects})

    def offload(self, names: Sequence[str], place: str | None = None) -> str:
        """Move variables or paths off `place`; by default off the GPU or, if they are not on one, off the host."""
        collect_garbage(empty_device_cache=True)  # garbage holds references too, and must not count as freed
        before, names = footprint(self._probes), list(dict.fromkeys(names))
        survey = Survey(self._shell).add_names(names)
        try:
            moved = self._porter.take_away(survey, names, place)
        finally:  # also of a move that stopped halfway
            self._note_offloaded(names, survey)
            subject = _subject(names, survey)
            del survey
        freed = give_back(self._probes, {place: size for place, size in before.items() if place in moved.origins})
        return _sentences(f"Moved {subject}: {moved.summary}.", freed, _left_behind(moved))

    def restore(self, names: Sequence[str]) -> str:
        names = list(dict.fromkeys(names))
        variables = [name for name in names if name not in self._shelter.objects]
        collect_garbage()
        said = [self._restore_variables(variables)] if variables else []
        said += [self._restore_rescued(name) for name in names if name in self._shelter.objects]
        collect_garbage()
        return _sentences(*said)

    def delete(self, names: Sequence[str]) -> str:
        """Drop variables, stored outputs or rescued objects, with the hidden references to the same objects."""
        names = list(dict.fromkeys(names))
        identities = {id(self._deletable(name)) for name in names}
        collect_garbage(empty_device_cache=True)
        before, notices = footprint(self._probes), []
        for name in names:
            if self._shell.namespace.pop(name, MISSING) is MISSING:
                self._shelter.drop(name)
        for name in [name for name, value in self._shell.outputs().items() if id(value) in identities]:
            self._shell.drop_output(name)
        if (error := self._shell.last_error()) and identities & set(map(id, tracebacks.frame_locals(error).values())):
            notices = self._shelter.take_in(error, ignoring=identities)
            release_frames(error, self._shell)
        aliases = [name for name, value in self._shell.variables().items() if id(value) in identities]
        still_held = f"The same data is still in {listed(aliases)}." if aliases else ""
        return _sentences(f"Deleted {listed(names)}.", give_back(self._probes, before), still_held, *notices)

    def rescue(self, error: BaseException) -> list[str]:
        """Keep the models and optimizers that only the error's frames hold, and say how to get them back."""
        return self._shelter.take_in(error)

    def close(self) -> None:
        """What has been moved stays where it is, and usable."""
        self._offloaded.clear()
        self._shelter.close()

    def _restore_variables(self, names: Sequence[str]) -> str:
        survey = Survey(self._shell).add_names(names)
        if (moved := self._porter.bring_home(survey, names)) is None:
            raise Refusal(f"Nothing in {listed(names)} has been moved; `%nbmem top` shows where things are.")
        for name in () if moved.left else (*names, *survey.companions):
            self._offloaded.pop(name, None)
        return _sentences(f"Restored {_subject(names, survey)}: {moved.summary}.", _left_behind(moved))

    def _restore_rescued(self, name: str) -> str:
        """Even with no room to move them back, the objects are the user's again."""
        renamed, survey = self._shelter.hand_back(name)
        names = list(renamed.values())
        said = f"Restored {listed(list(renamed))} from the failed frames"
        if names != list(renamed):
            said += f", as {listed(names)} so that nothing is overwritten"
        try:
            moved = self._porter.bring_home(survey, names)
        except Refusal as refusal:
            return f"{said}, but moved nothing back. {refusal} Type `%nbmem restore {' '.join(names)}` to try again."
        finally:
            self._note_offloaded(names, survey)
        return f"{said}: {moved.summary}." if moved else f"{said}."

    def _note_offloaded(self, names: Sequence[str], survey: Survey) -> None:
        stays = tuple(stay for block in survey.blocks if (stay := block.stay))
        for name in (*names, *survey.companions) if stays else ():
            self._offloaded[name] = _Offloaded(id(resolve(name, self._shell.namespace)), stays)

    def _deletable(self, name: str) -> object:
        for objects in (self._shell.variables(), self._shell.outputs(), self._shelter.objects):
            if name in objects:
                return objects[name]
        if not name.isidentifier() and resolve(name, self._shell.namespace) is not MISSING:
            raise Refusal(f"`{name}` is part of a variable; type `del {name}` to remove it.")
        raise Refusal(f"There is no variable `{name}`; `%nbmem top` lists what holds memory.")


def _subject(names: Sequence[str], survey: Survey) -> str:
    return listed(names) + (f", with what belongs to it in {listed(survey.companions)}" if survey.companions else "")


def _left_behind(moved: Moved) -> str:
    return f"Some stayed behind: {moved.left}" if moved.left else ""


def _sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
