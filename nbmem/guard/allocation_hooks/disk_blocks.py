"""Blocks that might not fit and may never be written. A file backs each, so that filling it cannot kill the kernel."""

import ctypes
import fcntl
import mmap
import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from nbmem import _native
from nbmem.errors import Refusal, log
from nbmem.probes.disk import require_disk, spill_folder
from nbmem.probes.procfs import kib_sum, read_file

_FIEMAP, _UNWRITTEN = 0xC020660B, 0x800  # from linux/fiemap.h
_REQUEST, _EXTENT = struct.Struct("QQIIII"), struct.Struct("QQQ16xI12x")
_EXTENTS_AT_ONCE = 512


@dataclass(eq=False)
class DiskBlock:
    file: BinaryIO
    requested: int
    address: int  # of its whole pages
    size: int

    def written(self, *, exactly: bool) -> int:
        """Unless `exactly`, which walks all the page tables, pages that were only read count too."""
        cached = self.size - _native.absent_bytes(self.address, self.size)
        if exactly and cached:
            entry = read_file("/proc/self/smaps").partition(b"\n%x-" % self.address)[2]
            cached = kib_sum(entry, b"Private_Dirty", b"Shared_Dirty")
        return min(self.size, cached + sum(_written_extents(self.file)))


class DiskBlocks:
    def __init__(self) -> None:
        self.folder: str | None = None
        self.blocks: list[DiskBlock] = []

    def add(self, address: int, requested: int) -> None:
        """Where there is no disk for it, the block stays in memory, as it would without nbmem."""
        start = -(-address // mmap.PAGESIZE) * mmap.PAGESIZE
        size = (address + requested - start) // mmap.PAGESIZE * mmap.PAGESIZE
        if not _native.has_own_mapping(address, requested):
            return
        self.forget_freed()
        try:
            file = self._file_of(size)
        except (Refusal, OSError) as reason:
            log.info("no file backs a block of %d bytes: %s", requested, reason)
            return
        _native.map_file(start, size, file.fileno(), True)
        self.blocks.append(DiskBlock(file, requested, start, size))

    def forget_freed(self) -> None:
        """`free` has unmapped them, and closing a file gives its space back."""
        if self.blocks:
            known, mapped = list(self.blocks), _shared_mappings()
            for block in known:
                with suppress(ValueError):  # another thread was first
                    if mapped.get(block.address) != os.fstat(block.file.fileno()).st_ino:
                        self.blocks.remove(block)
                        block.file.close()

    def separate_child(self) -> None:
        """After a fork. A child's writes must not reach the kernel."""
        self.forget_freed()
        for block in self.blocks:
            _native.map_file(block.address, block.size, block.file.fileno(), False)
            block.file.close()
        self.blocks = []

    def _file_of(self, size: int) -> BinaryIO:
        folder = spill_folder(self.folder)
        require_disk(folder, 2 * size)  # what may never be used must not fill the user's disk
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(buffering=0, prefix="nbmem-spill-", dir=folder)  # noqa: SIM115
        try:
            # A store into a hole on a full disk is a SIGBUS. `posix_fallocate` might write it all out.
            if ctypes.CDLL(None, use_errno=True).fallocate64(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size)):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            next(_written_extents(file), None)
        except OSError:
            file.close()
            raise
        return file


def _shared_mappings() -> dict[int, int]:
    """The inode of each, by its address."""
    rows = (line.split() for line in read_file("/proc/self/maps").splitlines() if b" rw-s " in line)
    return {int(row[0].partition(b"-")[0], 16): int(row[4]) for row in rows}


def _written_extents(file: BinaryIO) -> Iterator[int]:
    start, count = 0, _EXTENTS_AT_ONCE
    while count == _EXTENTS_AT_ONCE:
        buffer = bytearray(_REQUEST.pack(start, 2**62, 0, 0, count, 0) + bytes(count * _EXTENT.size))
        fcntl.ioctl(file, _FIEMAP, buffer)
        count = _REQUEST.unpack_from(buffer)[3]
        for offset, _, length, state in _EXTENT.iter_unpack(buffer[_REQUEST.size :][: count * _EXTENT.size]):
            start = offset + length
            yield 0 if state & _UNWRITTEN else length


# The blocks outlive the extension, and a fork must find them.
disk_blocks = DiskBlocks()
os.register_at_fork(after_in_child=disk_blocks.separate_child)
