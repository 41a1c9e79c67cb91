"""Files in /dev/shm or another tmpfs. They take memory, but are in no process's figures unless it maps them."""

from nbmem.probes.procfs import kib_sum, number_after, read_file, shm_used


def written_by(pid: int) -> int:
    """The bytes that a process, and the children that it has collected, wrote to anything but a disk."""
    counts = read_file(f"/proc/{pid}/io")
    return (number_after(counts, b"wchar:") or 0) - (number_after(counts, b"write_bytes:") or 0)


class MemoryFiles:
    """For one cell. Any process can fill such files, so no more is put down to the kernel than it has written."""

    def __init__(self, kernel: int) -> None:
        self._kernel, self._written_before = kernel, written_by(kernel)
        self._least = _sizes()
        self._mapped: int | None = None
        self._unmapped = self._mapped_growth = 0
        self.rise = 0  # by all processes

    def measure(self, status: bytes) -> int:
        """What the kernel has added to them, and does not map."""
        sizes, mapped = _sizes(), kib_sum(status, b"RssShmem")
        change, self._mapped = mapped - (mapped if self._mapped is None else self._mapped), mapped
        self._mapped_growth = max(0, self._mapped_growth + change)
        self._unmapped = max(0, self._unmapped - change)
        self._least = list(map(min, self._least, sizes))
        self.rise = max(size - least for size, least in zip(sizes, self._least, strict=True))
        if (unseen := self.rise - self._mapped_growth) <= 0:
            return 0
        return min(unseen, max(0, written_by(self._kernel) - self._written_before) + self._unmapped)


def _sizes() -> list[int]:
    """The second covers every tmpfs, but falls when pages go to swap or another container frees some."""
    return [shm_used(), kib_sum(read_file("/proc/meminfo"), b"Shmem")]
