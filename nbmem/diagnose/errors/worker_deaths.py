"""How a DataLoader's worker ended, for when the error does not say.

A worker that is killed while it hands over a batch shows as a reset connection or an early end of file, if that reaches
the kernel before the signal does.
"""

import sys
from contextlib import suppress
from typing import Any

from nbmem import tracebacks
from nbmem.holders.passive import instance_dict

_SECONDS = 0.2  # its connections close a moment before it can be reaped
_SIGNALS = {-9: "Killed", -7: "Bus error"} if sys.platform == "linux" else {-9: "Killed", -10: "Bus error"}


def death_notice(error: BaseException) -> str | None:
    """In torch's words, if the error came from waiting for a batch and a signal that may mean memory ended a worker."""
    for entry in tracebacks.entries(error):
        if entry.tb_frame.f_code.co_name == "_try_get_data":
            workers: list[Any] = instance_dict(entry.tb_frame.f_locals.get("self")).get("_workers", [])
            for worker in _ended(workers, _SECONDS if isinstance(error, OSError | EOFError) else 0):
                if signal := _SIGNALS.get(worker.exitcode):
                    return f"DataLoader worker (pid {worker.pid}) is killed by signal: {signal}."
    return None


def _ended(workers: list[Any], seconds: float) -> list[Any]:
    # torch's SIGCHLD handler raises RuntimeError wherever the kernel happens to be.
    with suppress(RuntimeError, OSError, ValueError):
        closed = sys.modules["multiprocessing.connection"].wait([worker.sentinel for worker in workers], seconds)
        for worker in workers:
            if worker.sentinel in closed:
                worker.join(_SECONDS)
    return [worker for worker in workers if worker.exitcode is not None]
