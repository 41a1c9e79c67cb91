"""Starts the monitor process, and keeps the socket to it."""

import ctypes
import json
import mmap
import os
import socket
import subprocess
import sys
import tempfile
from typing import BinaryIO

from nbmem.guard.monitor.shared_state import SharedState
from nbmem.probes.cgroups import Cgroup

# Empty packages take the place of the real ones, whose `__init__.py` import IPython and psutil.
_LAUNCH = """
import sys, types
for name in ("nbmem", "nbmem.guard", "nbmem.probes"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sys.argv[1] + name.removeprefix("nbmem").replace(".", "/")]
from nbmem.guard.monitor.main import main
main()
"""
# The shell exits at once, so the monitor is nobody's worker, and code that waits for all children does not hang.
_DETACH = '"$@" >/dev/null 2>&1 & echo $!'


def create_shared_state() -> tuple[SharedState, BinaryIO]:
    """A shared state, and the file through which a monitor maps it."""
    file = open(os.memfd_create("nbmem"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(ctypes.sizeof(SharedState))
    return SharedState.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(SharedState))), file


class MonitorProcess:
    def __init__(self, state_file: int, cgroups: tuple[Cgroup, ...], box: dict[str, int], signals: list[int]) -> None:
        self._socket, far_end = socket.socketpair()
        self._socket.setblocking(False)
        settings = {
            "pid": os.getpid(),
            "state": state_file,
            "connection": far_end.fileno(),
            "cgroups": cgroups,
            "box": box,
            "signals": signals,
        }
        package = os.path.dirname(os.path.dirname(__file__))
        command = [sys.executable, "-I", "-S", "-c", _LAUNCH, package, json.dumps(settings)]
        with far_end:
            started = subprocess.run(
                ["/bin/sh", "-c", _DETACH, "nbmem-monitor", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                pass_fds=(state_file, far_end.fileno(), *box.values()),
                start_new_session=True,  # interrupts go to the kernel's whole process group
                cwd="/",
                check=True,
            )
        self.pid = int(started.stdout)

    def wake(self) -> bool:
        """Tell the monitor that a cell has started. False if it is dead."""
        try:
            self._socket.send(b".", socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return True
        except OSError:
            return False
        return True

    def close(self) -> None:
        """The monitor exits when the last copy of the socket is closed."""
        self._socket.close()
