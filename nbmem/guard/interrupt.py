"""Raises an exception in the user's code, and nowhere else."""

import opcode
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType

from nbmem.guard.frames import is_notebook_frame, runs_user_code
from nbmem.guard.stops import MemoryStop
from nbmem.guard.threads import CellThreads
from nbmem.tracebacks import is_in_loop

_CLEAN_UP_SECONDS = 5


class CellInterrupter:
    """For one cell. When the moment is wrong, a profile hook waits for the notebook's next call or return."""

    def __init__(self, explain: Callable[[], str]) -> None:
        self._explain = explain
        self._thread = threading.get_ident()
        self._threads = CellThreads()
        self._stopping = False
        self._raised_at: float | None = None
        self._last_raised: weakref.ref[MemoryStop] | None = None
        self.has_acted = False
        self.may_hang = False  # workers were ended, and a pool's clean-up may wait for them for ever
        self.postponed: BaseException | None = None

    def request_stop(self, *, already_raising: bool = False) -> None:
        """From now on the cell must not go on, whatever it catches."""
        self._stopping = True
        if already_raising:
            self._raised_at, self.has_acted = time.monotonic(), True
            self._wait_for_user_code()

    def postpone(self, exception: BaseException) -> None:
        self.postponed = exception
        self._wait_for_user_code()

    def cancel(self) -> None:
        self._stopping, self.postponed, self._last_raised = False, None, None
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)

    def finish(self) -> None:
        was_stopping = self._stopping
        self.cancel()
        if was_stopping:
            self.has_acted |= self._threads.stop_finally()

    def is_in_loop(self) -> bool:
        """From another thread: whether the notebook's own code is in a loop."""
        frame: FrameType | None = sys._current_frames().get(self._thread)
        while frame and not (is_notebook_frame(frame) and is_in_loop(frame.f_code, frame.f_lasti)):
            frame = frame.f_back
        return frame is not None

    def stop_threads(self) -> None:
        self.has_acted |= self._threads.stop()

    def may_raise_in(self, frame: FrameType | None) -> bool:
        """Whether a signal handler that interrupted `frame` should raise `take_due()`."""
        if threading.get_ident() != self._thread or not (self._stopping or self.postponed):
            return False
        in_user_code = runs_user_code(frame)
        if in_user_code or sys.exc_info()[1] is None:
            self._wait_for_user_code()
        if not (frame and in_user_code and self._is_due):
            return False
        if frame.f_lineno is None and sys.gettrace() is None:
            # A loop's jump may have no line, and IPython cannot show a traceback that ends there.
            frame.f_trace = self._on_line
            sys.settrace(lambda *_: None)
            return False
        return True

    def take_due(self) -> BaseException:
        if (postponed := self.postponed) is not None:
            self.postponed = None
            if not self._stopping:
                self.cancel()
            return postponed
        self._raised_at, self.has_acted = time.monotonic(), True
        stop = MemoryStop(self._explain())
        # Python removes a profile hook that raises. If a bare `except:` drops the stop, this puts the hook back.
        self._last_raised = weakref.ref(stop, lambda _: self._wait_for_user_code())
        return stop

    @property
    def is_cleaning_up(self) -> bool:
        """Whether `finally` blocks and context managers are dealing with the stop. They are left to finish."""
        if self._raised_at is None or sys.exc_info()[1] is None:
            return False
        return not self.may_hang or time.monotonic() - self._raised_at < _CLEAN_UP_SECONDS

    @property
    def _is_due(self) -> bool:
        return self.postponed is not None or (self._stopping and not self.is_cleaning_up)

    def _wait_for_user_code(self) -> None:
        if sys.getprofile() is None and threading.get_ident() == self._thread:
            sys.setprofile(self._on_event)

    def _on_line(self, frame: FrameType, event: str, _: object) -> None:
        sys.settrace(None)
        frame.f_trace = None
        if event == "line" and self._is_due:
            raise self.take_due()

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if is_notebook_frame(frame):
            goes_on = event in ("call", "c_call") or (event == "return" and _is_returning(frame))
            if goes_on and self._is_due and runs_user_code(frame):
                raise self.take_due()
        elif event == "call" and frame.f_code.co_name == "showtraceback":
            sys.setprofile(None)  # the cell has failed, and the hook would only slow its traceback down


def _is_returning(frame: FrameType) -> bool:
    """The profile hook also sees a return when an exception leaves a frame."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
