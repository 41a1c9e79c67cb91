"""The view under `%%memprofile`: it moves while the cell runs, and ends as a static frame."""

from collections.abc import Callable
from typing import Any

from nbmem.ipython.outputs import BLANK, Output
from nbmem.ipython.throttle import Throttle
from nbmem.records import Profile, render
from nbmem.shell import Shell

_FRAME_INTERVAL = 0.25


class LiveView:
    def __init__(self, shell: Shell, first: Profile) -> None:
        self._shell = shell
        self._output = Output(shell, render(first))
        self._throttle = Throttle(_FRAME_INTERVAL)
        self._was_cleared = False
        # Older kernels run no display hooks for `clear_output`.
        self._publisher = shell.ipython.display_pub
        self._publisher.clear_output = self._clear_output

    def advance(self, snapshot: Callable[[], Profile]) -> None:
        if self._throttle.is_due():
            self._output.update(render(snapshot()))

    def finish(self, profile: Profile) -> None:
        self.close()
        if self._was_cleared:
            # What was cleared may have been an Output widget, and then the live frame is still there.
            self._output.update(BLANK)
            Output(self._shell, render(profile))
        else:
            self._output.update(render(profile))

    def close(self) -> None:
        vars(self._publisher).pop("clear_output", None)

    def _clear_output(self, *arguments: Any, **options: Any) -> None:
        self._was_cleared = True
        type(self._publisher).clear_output(self._publisher, *arguments, **options)
