"""The last resort against a C call that no signal can interrupt: an RLIMIT_DATA that makes its allocations fail.

OpenBLAS, libgomp and polars end the process when that happens, so it is set only just before an OOM kill.
"""

import sys
from contextlib import suppress

from nbmem.probes.procfs import kib_sum

from .shared_state import SharedState

if sys.platform == "linux":
    from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, prlimit


def free_below(pid: int, status: bytes) -> int | None:
    """What the process's rlimits leave it, if it has any."""
    with suppress(OSError):
        limits = ((prlimit(pid, kind)[0], field) for kind, field in ((RLIMIT_DATA, b"VmData"), (RLIMIT_AS, b"VmSize")))
        return min((soft - kib_sum(status, field) for soft, field in limits if soft != RLIM_INFINITY), default=None)
    return None


def impose(state: SharedState, pid: int, size: int) -> None:
    with suppress(OSError, ValueError):
        soft, hard = prlimit(pid, RLIMIT_DATA)
        if soft == RLIM_INFINITY or soft > size:
            # Recorded first, so that the kernel can lift the limit even if the monitor dies here.
            state.previous_rlimit, state.rlimit = soft, size
            prlimit(pid, RLIMIT_DATA, (size, hard))


def is_imposed(state: SharedState, pid: int) -> bool:
    with suppress(OSError):
        return bool(state.rlimit) and prlimit(pid, RLIMIT_DATA)[0] == state.rlimit
    return False


def lift(state: SharedState, pid: int) -> None:
    """Restore the limit of the kernel, or of a child that inherited ours. One that anyone else has set stays."""
    if is_imposed(state, pid):
        with suppress(OSError, ValueError):
            prlimit(pid, RLIMIT_DATA, (state.previous_rlimit, prlimit(pid, RLIMIT_DATA)[1]))
