"""Keeps the death of a DataLoader worker from ending an idle kernel.

torch's SIGCHLD handler raises wherever the main thread happens to be, and between cells that is the event loop.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from nbmem.guard.frames import runs_user_code


class LoaderSignals:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._torchs_handler: Any = None

    def wrap(self) -> None:
        """torch sets its handler once, when the first loader starts its workers."""
        module = sys.modules.get("torch.utils.data._utils.signal_handling")
        if self._torchs_handler is None and getattr(module, "_SIGCHLD_handler_set", False):
            handler = signal.getsignal(signal.SIGCHLD)
            if callable(handler):
                with suppress(ValueError):  # not on the main thread
                    self._torchs_handler = signal.signal(signal.SIGCHLD, self._on_child_exit)

    def unwrap(self) -> None:
        if self._torchs_handler is not None and signal.getsignal(signal.SIGCHLD) == self._on_child_exit:
            with suppress(ValueError):
                signal.signal(signal.SIGCHLD, self._torchs_handler)
                self._torchs_handler = None

    def _on_child_exit(self, number: int, frame: FrameType | None) -> None:
        try:
            self._torchs_handler(number, frame)
        except RuntimeError as death:
            if runs_user_code(frame):
                raise
            self._report(str(death).strip())
