"""The monitor's entry point. It sleeps until a cell starts, watches while it runs, and exits with the kernel."""

import ctypes
import json
import mmap
import os
import select
import struct
import sys
import time
from contextlib import suppress

from nbmem.probes.cgroups import Cgroup
from nbmem.probes.procfs import EXIT_CODE, boot_id, is_full_status, machine_oom_kills, read_file, stat_fields

from .external import ExternalMonitor, Kernel
from .files import rewrite
from .limits import SystemLimits
from .shared_state import SharedState

_FIRST_LOOK_SECONDS = 0.004  # most cells are over by then, and cost nothing more
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}


class KernelSocket:
    """The socket from the kernel. A byte says that a cell has started; its end, that the kernel is done or dead."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def wait(self, seconds: float | None) -> None:
        if seconds is not None and seconds < 0.001:  # `poll` counts whole milliseconds
            time.sleep(seconds)
        elif self._poll.poll(None if seconds is None else seconds * 1000) and not os.read(self._descriptor, 4096):
            raise EOFError


def main() -> None:
    settings = json.loads(sys.argv[-1])
    _ask_for_prompt_wakeups()
    state = SharedState.from_buffer(mmap.mmap(settings["state"], ctypes.sizeof(SharedState)))
    kernel = Kernel(settings["pid"], state, *settings["signals"])
    limits = SystemLimits([Cgroup(*fields) for fields in settings["cgroups"]])
    connection, box = KernelSocket(settings["connection"]), settings["box"]
    monitor = ExternalMonitor(kernel, limits, box, connection.wait)
    kills_before, boot = limits.oom_kills(), boot_id()
    with suppress(EOFError, ConnectionError):
        while True:
            if not state.cell:
                connection.wait(None)
            cell = state.cell
            connection.wait(_FIRST_LOOK_SECONDS)
            if cell and state.cell == cell:
                kills_before = limits.oom_kills()
                if "exit" in box:  # for the next kernel to compare, if the monitor is killed along with this one
                    rewrite(box["exit"], {"boot": boot, "machine_oom_kills": machine_oom_kills()})
                monitor.watch(cell)
    if "exit" in box:
        rewrite(box["exit"], {"status": exit_status(kernel.pid), "oom_kills": limits.oom_kills() - kills_before})


def exit_status(pid: int) -> int | None:
    """It can be read only until the parent collects it. gVisor always gives 0."""
    fields = stat_fields(pid)
    status = int(fields[EXIT_CODE]) if len(fields) > EXIT_CODE else None
    return status if status or is_full_status(read_file("/proc/self/status")) else None


def _ask_for_prompt_wakeups() -> None:
    """Since Linux 6.12 a task that asks for short time slices runs as soon as it wakes. That takes no privilege."""
    with suppress(OSError):
        os.nice(-10)
    if call := _SCHED_SETATTR.get(os.uname().machine):
        size, policy, flags, priority, slice_ns = 48, os.SCHED_OTHER, 0, 0, 300_000
        attributes = struct.pack("IIQiIQQQ", size, policy, flags, os.nice(0), priority, slice_ns, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, attributes, 0)
