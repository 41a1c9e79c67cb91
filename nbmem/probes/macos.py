"""What macOS charges a process. Its resident size leaves out compressed and swapped pages, and counts freed ones."""

import sys
from contextlib import suppress
from functools import cache
from typing import Any

# `struct rusage_info_v0`, as 64-bit words.
_VERSION, _WORDS, _PHYS_FOOTPRINT = 0, 12, 9


def physical_footprint(pid: int) -> int | None:
    """The bytes that Activity Monitor shows as Memory. None on other systems, and for a process that has gone."""
    if sys.platform == "darwin":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            usage = (ctypes.c_uint64 * _WORDS)()
            if _system_library().proc_pid_rusage(pid, _VERSION, usage) == 0:
                return int(usage[_PHYS_FOOTPRINT])
    return None


@cache
def _system_library() -> Any:
    import ctypes

    return ctypes.CDLL(None)
