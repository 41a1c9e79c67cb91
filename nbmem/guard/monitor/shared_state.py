"""The page of memory that the kernel and its monitor share. Either side reads or writes it without a system call."""

import ctypes

from nbmem.probes.procfs import Usage, newest_pid

MOST_ENDED = 64
MOST_AWAITED = 256


class SharedState(ctypes.Structure):
    _fields_ = (
        # Written by the kernel.
        ("cell", ctypes.c_int64),  # the serial number of the running cell, or 0
        ("started", ctypes.c_double),  # when it started, by time.monotonic()
        ("start_private", ctypes.c_int64),  # the kernel's private memory then
        ("newest_pid", ctypes.c_int64),  # the last that the system had given out then, or 0
        ("awaited_count", ctypes.c_int64),
        ("awaited", ctypes.c_int64 * MOST_AWAITED),  # the pids of the workers that the cell was seen to wait on
        ("guarded", ctypes.c_bool),
        ("must_finish", ctypes.c_bool),  # an import or a traceback is under way
        ("host_limit", ctypes.c_int64),  # or 0
        ("signals_handled", ctypes.c_int64),  # how many signals the kernel has handled
        # Written by the monitor.
        ("ceiling", ctypes.c_int64),  # how much the kernel may hold without coming within a margin
        ("workers", ctypes.c_int64),  # what workers hold
        ("workers_growth", ctypes.c_int64),
        ("growing_pid", ctypes.c_int64),  # the pid of another process that is using up the limit, or 0
        ("growing_held", ctypes.c_int64),
        ("nears_rlimit", ctypes.c_bool),  # the kernel has grown near an rlimit of the user's, and should take a look
        ("stopped_cell", ctypes.c_int64),  # the cell that must stop; the next four fields say why
        ("limit_name", ctypes.c_char * 16),
        ("limit_total", ctypes.c_int64),
        ("limit_used", ctypes.c_int64),
        ("workers_at_stop", ctypes.c_int64),
        ("ended_count", ctypes.c_int64),
        ("ended", ctypes.c_int64 * MOST_ENDED),  # the pids of the workers that were ended
        ("rlimit_cell", ctypes.c_int64),
        ("rlimit", ctypes.c_int64),  # the RLIMIT_DATA that the monitor set last, or 0
        ("previous_rlimit", ctypes.c_int64),  # the one that it replaced
    )

    def begin(self, started: float, private: int) -> None:
        """Reset it for a cell, before `cell` is set."""
        self.ceiling = self.workers = self.workers_growth = self.growing_pid = self.ended_count = 0
        self.started, self.start_private = started, private
        self.newest_pid, self.awaited_count = newest_pid(), 0
        self.must_finish = self.nears_rlimit = False

    def request_stop(self, cell: int, limit: Usage) -> None:
        self.limit_name, self.limit_total, self.limit_used = limit.name.encode(), limit.total, limit.used
        self.workers_at_stop = self.workers
        self.stopped_cell = cell

    def needs_signal(self, cell: int) -> bool:
        return bool(self.stopped_cell == cell or self.nears_rlimit)

    def note_awaited(self, pid: int) -> None:
        if self.awaited_count < MOST_AWAITED and pid not in self.awaited[: self.awaited_count]:
            self.awaited[self.awaited_count] = pid
            self.awaited_count += 1

    def note_ended(self, pid: int) -> None:
        if self.ended_count < MOST_ENDED:
            self.ended[self.ended_count] = pid
            self.ended_count += 1
