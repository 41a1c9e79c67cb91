"""Tells the monitor which pool or loader the cell waits on. Its workers are the cell's, though they may be older."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from nbmem.guard.monitor.shared_state import SharedState

# To submit a task, or to ask whether it is ready, is not to wait.
_WAITING = frozenset(
    {"wait", "join", "shutdown", "result", "exception", "as_completed", "next", "__next__", "retrieve", "_retrieve"}
)
# In a frame of each module, the attributes that lead from `self` to a list or dict of processes.
_PATHS = {
    "multiprocessing.pool": ("_pool", "_pool._pool"),
    "multiprocess.pool": ("_pool", "_pool._pool"),
    "concurrent.futures.process": ("_processes",),
    "joblib.parallel": ("_backend._workers._processes", "_backend._pool._pool"),
    "torch.utils.data.dataloader": ("_workers",),
}


def report_awaited(state: SharedState, frame: FrameType | None) -> None:
    """A signal handler, so it must not raise. Other threads change what it reads, and the monitor asks again."""
    while frame is not None:
        with suppress(Exception):
            for process in _awaited_in(frame) if frame.f_code.co_name in _WAITING else ():
                state.note_awaited(process.pid)
        frame = frame.f_back


def _awaited_in(frame: FrameType) -> Iterator[Any]:
    module = frame.f_globals["__name__"]
    for path in _PATHS.get(module, ()):
        found = frame.f_locals.get("self")
        for name in path.split("."):
            found = getattr(found, name, None)
        if isinstance(found, list | dict):
            yield from list(found.values() if isinstance(found, dict) else found)
    if module == "concurrent.futures._base":
        # A future does not know its executor, but the thread that runs an executor knows its futures.
        futures = frame.f_locals.get("fs")
        awaited = set(map(id, futures if isinstance(futures, list | set) else [frame.f_locals.get("self")]))
        for own in map(vars, threading.enumerate()):
            if any(id(item.future) in awaited for item in list(own.get("pending_work_items", {}).values())):
                yield from list(own["processes"].values())
