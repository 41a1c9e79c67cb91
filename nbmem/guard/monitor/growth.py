"""What the running cell has added to the kernel."""

from nbmem.probes.procfs import kib_sum, unreclaimable


class KernelGrowth:
    """How far the kernel is above its lowest point in a cell. Pages that went to swap still count."""

    def __init__(self, start_private: int) -> None:
        self._start_private = start_private
        self._least: int | None = None

    def measure(self, status: bytes) -> int:
        swapped = kib_sum(status, b"VmSwap")
        if self._least is None:
            self._least = self._start_private + kib_sum(status, b"RssShmem") + swapped
        self._least = min(self._least, now := unreclaimable(status) + swapped)
        return now - self._least
