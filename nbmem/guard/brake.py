"""Raises an exception in the user's code, and nowhere else."""

import ctypes
import opcode
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from nbmem.guard.frames import is_notebook_frame, runs_user_code
from nbmem.guard.stops import MemoryStop

_PATIENCE_SECONDS = 5


class Brake:
    """For one cell. When the moment is wrong, a profile hook waits for the notebook's next call or return."""

    def __init__(self, explain: Callable[[], str]) -> None:
        self._explain = explain
        self._thread = threading.get_ident()
        self._older_threads = set(sys._current_frames())
        self._threads_stopped_at = 0.0
        self._engaged = False
        self._raised_at: float | None = None
        self.has_raised = False
        self.may_hang = False  # workers were ended, and a pool's clean-up may wait for them for ever
        self.postponed: BaseException | None = None

    def engage(self, *, already_raising: bool = False) -> None:
        """From now on the cell must not go on, whatever it catches."""
        self._engaged = True
        if already_raising:
            self._raised_at, self.has_raised = time.monotonic(), True
            self._wait_for_user_code()

    def postpone(self, exception: BaseException) -> None:
        self.postponed = exception
        self._wait_for_user_code()

    def release(self) -> None:
        self._engaged, self.postponed = False, None
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)

    def apply(self, frame: FrameType | None) -> BaseException | None:
        """What a signal handler should raise into `frame`, if anything."""
        if self._engaged:
            self._stop_other_threads()
        if threading.get_ident() != self._thread or not (self._engaged or self.postponed):
            return None
        in_user_code = runs_user_code(frame)
        if in_user_code or sys.exc_info()[1] is None:
            self._wait_for_user_code()
        return self._take_due() if in_user_code else None

    @property
    def is_cleaning_up(self) -> bool:
        """Whether `finally` blocks and context managers are dealing with the stop. They are left to finish."""
        if self._raised_at is None or sys.exc_info()[1] is None:
            return False
        return not self.may_hang or time.monotonic() - self._raised_at < _PATIENCE_SECONDS

    def _take_due(self) -> BaseException | None:
        due, self.postponed = self.postponed, None
        if due is None and self._engaged and not self.is_cleaning_up:
            self._raised_at, self.has_raised = time.monotonic(), True
            return MemoryStop(self._explain())
        if not self._engaged:
            self.release()
        return due

    def _wait_for_user_code(self) -> None:
        if sys.getprofile() is None and threading.get_ident() == self._thread:
            sys.setprofile(self._on_event)

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if is_notebook_frame(frame):
            goes_on = event in ("call", "c_call") or (event == "return" and _is_returning(frame))
            if goes_on and (due := self._take_due()):
                raise due
        elif event == "call" and frame.f_code.co_name == "showtraceback":
            sys.setprofile(None)  # the cell has failed, and the hook would only slow its traceback down

    def _stop_other_threads(self) -> None:
        """A thread that the cell started would go on growing after it. In a subshell, the cell is a thread too."""
        if time.monotonic() - self._threads_stopped_at < 0.05:
            return
        self._threads_stopped_at = time.monotonic()
        for thread, frame in sys._current_frames().items():
            is_the_cells = thread == self._thread or thread not in self._older_threads
            if is_the_cells and thread != threading.get_ident() and runs_user_code(frame):
                self.has_raised = True
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(MemoryStop))


def _is_returning(frame: FrameType) -> bool:
    """The profile hook also sees a return when an exception leaves a frame."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
