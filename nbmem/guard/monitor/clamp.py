"""The last resort against a C call that no signal can interrupt: an RLIMIT_DATA that makes its allocations fail.

OpenBLAS, libgomp and polars end the process when that happens, so it is set only when death is moments away.
"""

import sys
from contextlib import suppress

from .board import Board

if sys.platform == "linux":
    from resource import RLIM_INFINITY, RLIMIT_DATA, prlimit


def impose(board: Board, pid: int, size: int) -> None:
    with suppress(OSError, ValueError):
        soft, hard = prlimit(pid, RLIMIT_DATA)
        if soft == RLIM_INFINITY or soft > size:
            # The board comes first, so that the kernel can lift the clamp even if the monitor dies here.
            board.unclamped, board.clamp = soft, size
            prlimit(pid, RLIMIT_DATA, (size, hard))


def is_imposed(board: Board, pid: int) -> bool:
    with suppress(OSError):
        return bool(board.clamp) and prlimit(pid, RLIMIT_DATA)[0] == board.clamp
    return False


def lift(board: Board, pid: int) -> None:
    """Free the kernel, or a child that inherited the clamp. A limit that anyone else has set stays."""
    if is_imposed(board, pid):
        with suppress(OSError, ValueError):
            prlimit(pid, RLIMIT_DATA, (board.unclamped, prlimit(pid, RLIMIT_DATA)[1]))
