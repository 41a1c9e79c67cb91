"""Stops the threads that work for a cell. Left alone, they would go on growing after it."""

import ctypes
import queue
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any

from nbmem.guard.frames import runs_user_code
from nbmem.guard.stops import MemoryStop
from nbmem.probes.procfs import minor_faults

_ROUND_SECONDS = 0.015
_LAST_LOOK_SECONDS = 0.05
_GROWING_FAULTS = 200  # page faults since the stop


class CellThreads:
    """The threads that the cell started, and older ones that are seen to be taking memory."""

    def __init__(self) -> None:
        # In a subshell the cell itself runs on a thread that no signal reaches.
        self._unrelated = set(sys._current_frames()) - {threading.get_ident()}
        self._faults: dict[int, int] = {}
        self._stopped_at = 0.0

    def stop(self) -> bool:
        """One round, which may have to be repeated. Returns whether any work was cut short."""
        if time.monotonic() - self._stopped_at < _ROUND_SECONDS:
            return False
        self._stopped_at, acted = time.monotonic(), False
        self._find_growing_threads()
        for thread, frame in sys._current_frames().items():
            if thread in self._unrelated or thread == threading.get_ident():
                continue
            if tasks := _task_queue(frame):
                acted |= _cancel(tasks)
            if runs_user_code(frame):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(MemoryStop))
                acted = True
        return acted

    def stop_finally(self) -> bool:
        """A cell can fail before an older thread is seen to grow, so the last round waits a moment."""
        acted = self.stop()
        others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
        if any(runs_user_code(frame) or _task_queue(frame) for frame in others):
            time.sleep(_LAST_LOOK_SECONDS)
            acted |= self.stop()
        return acted

    def _find_growing_threads(self) -> None:
        for thread in threading.enumerate():
            if thread.ident in self._unrelated:
                faults = minor_faults(f"self/task/{thread.native_id}")
                if faults - self._faults.setdefault(thread.ident, faults) > _GROWING_FAULTS:
                    self._unrelated.remove(thread.ident)


def _task_queue(frame: FrameType | None) -> Any:
    """The queue of a ThreadPoolExecutor's worker, which survives any exception and takes the next task."""
    while frame is not None:
        if frame.f_code.co_name == "_worker" and frame.f_globals.get("__name__") == "concurrent.futures.thread":
            return frame.f_locals.get("work_queue")
        frame = frame.f_back
    return None


def _cancel(tasks: "queue.SimpleQueue[Any]") -> bool:
    taken = []
    with suppress(queue.Empty):
        while True:
            taken.append(tasks.get_nowait())
    cancelled = [task for task in taken if task is not None and task.future.cancel()]
    for task in taken:
        if task is None:
            tasks.put(None)  # the order to shut down
    for task in cancelled:
        task.future.set_running_or_notify_cancel()  # wakes whoever waits in `wait` or `as_completed`
    return bool(cancelled)
