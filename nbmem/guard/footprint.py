"""The kernel's own share of a limit, read as cheaply as the system allows."""

import psutil

from nbmem.guard.monitor.files import held, read


def held_by_kernel() -> int:
    return held(read("/proc/self/status")) or int(psutil.Process().memory_info().rss)
