"""What becomes of the frames of failed cells, which IPython keeps alive with all their locals."""

from nbmem import tracebacks
from nbmem.diagnose.evidence import EarlierError
from nbmem.errors import contained
from nbmem.holders import Root, scan
from nbmem.profile.census import take_census
from nbmem.records import Cell, Holders
from nbmem.repair.moving import Mover
from nbmem.repair.release import only_looks, release_frames
from nbmem.shell import Shell
from nbmem.units import MIB

_WORTH_NOTING = 8 * MIB


class FrameKeeper:
    """Knows errors by `id`, so that it never keeps one alive between cells."""

    def __init__(self, shell: Shell, mover: Mover) -> None:
        self._shell, self._mover = shell, mover
        self.releases = True
        self.earlier_error: EarlierError | None = None
        self._memory_error_id: int | None = None
        self._earlier_error_id: int | None = None
        self._id_at_start = id(shell.last_error())
        self._inspected: BaseException | None = None

    def cell_started(self, cell: Cell) -> list[str]:
        """Returns what the user should be told."""
        notices = []
        if self.releases and (error := self._memory_error()) is not None:
            if only_looks(cell.source):
                self._inspected = error
            else:
                notices = self.release(error)
        self._id_at_start = id(self._shell.last_error())
        if self._id_at_start != self._earlier_error_id:
            self.earlier_error = None
        return notices

    def cell_finished(self) -> list[str]:
        """A slip in a cell that only looks takes the failure's place in IPython, so nobody can inspect it any more."""
        error, self._inspected = self._inspected, None
        return self.release(error) if error is not None and error is not self._shell.last_error() else []

    def new_error(self) -> BaseException | None:
        """An error that the cell showed without failing, as under %%capture or %run."""
        return error if id(error := self._shell.last_error()) != self._id_at_start else None

    def note_memory_error(self, error: BaseException) -> None:
        self._memory_error_id = id(error)

    def note_other_error(self, error: BaseException, cell: Cell) -> None:
        """By the time its frames matter, the next error has displaced it, so they are measured now."""
        self.earlier_error, self._earlier_error_id = None, id(error)
        held = [Root(name, value, "traceback") for name, value in tracebacks.frame_locals(error).items()]
        if held and sum(row.bytes for row in scan(held, seconds=0.05)) > _WORTH_NOTING:
            rows = tuple(row for row in take_census(self._shell, ()) if row.origins == ("traceback",))
            self.earlier_error = EarlierError(type(error).__name__, cell, Holders(rows[:10])) if rows else None

    def release(self, error: BaseException | None = None) -> list[str]:
        """Release an error's frames, by default those of the last memory failure."""
        notices: list[str] = []
        if (error := error or self._memory_error()) is not None:
            with contained("Keeping a model from the failed frames"):
                notices = self._mover.rescue(error)
                release_frames(error, self._shell)
            self._memory_error_id = self._inspected = None
            self._id_at_start = id(self._shell.last_error())
        return notices

    def _memory_error(self) -> BaseException | None:
        return error if id(error := self._shell.last_error()) == self._memory_error_id else None
