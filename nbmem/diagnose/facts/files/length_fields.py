"""Finds the place in a file that gives a length which the file cannot hold. Payloads are skipped, never read."""

import pickletools
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO, Literal, NamedTuple

from nbmem.diagnose.facts.files.in_reach import File

Order = Literal["little", "big"]
ORDERS: tuple[Order, ...] = ("little", "big")

_HEAD = 65536
_BEHIND = 64  # bytes before a file's position in which its last length may lie
_GAPS = (0, 4, 8)  # checksums and tags that a record has besides its length and payload
_WIDTH_SPELLINGS = {
    8: r"""["'][<>!=]?\d*[Qq]|read\(8\)|[ui]8["']|int64""",
    4: r"""["'][<>!=]?\d*[IiLl]+["']|read\(4\)|[ui]4["']|int32""",
}
_PICKLE_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_PICKLE_WIDTHS = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


class Layout(NamedTuple):
    """Records that each start with their length."""

    width: int
    order: Order
    gap: int


class Field(NamedTuple):
    value: int
    offset: int
    width: int
    order: Order
    records_before: int = 0

    @property
    def swapped(self) -> int:
        """Its value in the other byte order."""
        return int.from_bytes(self.value.to_bytes(self.width, "big"), "little")


class RecordWalk(NamedTuple):
    sound: bool = False  # the records end where the file does
    fault: Field | None = None


TFRECORD = Layout(8, "little", 8)


def layouts_in(code: str) -> list[Layout]:
    """The layouts that a reader with this source may expect."""
    widths = [width for width, spelling in _WIDTH_SPELLINGS.items() if re.search(spelling, code)]
    order: Order = "big" if re.search(r"""["']([>!]\d*[A-Za-z]|big["'])""", code) else "little"
    return [Layout(width, order, gap) for width in widths or _WIDTH_SPELLINGS for gap in _GAPS]


def walk_records(file: File, layouts: Sequence[Layout], deadline: float) -> RecordWalk:
    """Follow the lengths from the top of the file, in whichever layout gets furthest."""
    walks = []
    with suppress(OSError), file.open() as stream:
        for layout in layouts:
            if (walk := _walk(stream, file.size, layout, deadline)).fault is None:
                return walk
            walks.append(walk)
    return max(walks, key=lambda walk: walk.fault.records_before if walk.fault else 0, default=RecordWalk())


def locate(file: File, numbers: Iterable[int]) -> Field | None:
    """Where one of these numbers is stored: just behind the file's position, or near its top."""
    behind = max(0, (file.position or 0) - _BEHIND)
    windows = {behind: file.read(_BEHIND, behind)} | {0: file.read(_HEAD)}
    fields = [
        Field(number, start + index, width, order)
        for start, window in windows.items()
        for number in numbers
        for width in _WIDTH_SPELLINGS
        for order in ORDERS
        if number.bit_length() <= 8 * width and (index := window.find(number.to_bytes(width, order))) >= 0
    ]
    # Among zeros a number is also found askew, or with a neighbour's zeros taken for its own.
    return min(fields, key=lambda field: (field.offset % 4 > 0, field.width, field.offset), default=None)


def walk_pickle(file: File, deadline: float) -> Field | None:
    """The first frame, string or buffer that is longer than the rest of the file."""
    with suppress(OSError), file.open() as stream:
        while (opcode := _PICKLE_OPCODES.get(stream.read(1))) and time.monotonic() < deadline:
            size = opcode.arg.n if opcode.arg else 0
            if width := 8 if opcode.name == "FRAME" else _PICKLE_WIDTHS.get(size):
                offset, length = stream.tell(), int.from_bytes(stream.read(width), "little")
                if offset + width + length > file.size:
                    return Field(length, offset, width, "little")
                stream.seek(0 if opcode.name == "FRAME" else length, 1)
            elif size == pickletools.UP_TO_NEWLINE:
                for _ in range(2 if opcode.name in ("GLOBAL", "INST") else 1):
                    stream.readline(_HEAD)
            else:
                stream.seek(size, 1)
    return None


def _walk(stream: BinaryIO, size: int, layout: Layout, deadline: float) -> RecordWalk:
    offset = records = 0
    while offset < size:
        stream.seek(offset)
        length = int.from_bytes(stream.read(layout.width), layout.order)
        end = offset + layout.width + layout.gap + length
        if end > size:
            return RecordWalk(fault=Field(length, offset, layout.width, layout.order, records))
        if time.monotonic() > deadline:
            return RecordWalk()
        offset, records = end, records + bool(length)
    return RecordWalk(sound=True)
