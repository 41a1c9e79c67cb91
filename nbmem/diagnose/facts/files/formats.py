"""What a file's first bytes say that it is."""

import ast
import codecs
import math
import sys
import zlib
from contextlib import suppress
from typing import NamedTuple

from nbmem.diagnose.facts.files.in_reach import File

_HEAD = 512
_LONGEST_NPY_HEADER = 10_000  # numpy's own limit
_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x93NUMPY": "npy",
    b"version https://git-lfs": "lfs-pointer",
}


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    bytes: int  # that the shape and dtype come to
    stored: int  # the bytes that follow the header


def sniff(file: File) -> str:
    """A name from `_MAGIC`, or "bzip2", "zlib", "html" or "text"; empty for anything else."""
    head = file.read(_HEAD)
    if known := next((name for magic, name in _MAGIC.items() if head.startswith(magic)), ""):
        return known
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return "bzip2"
    if _is_zlib(head):
        return "zlib"
    if not _is_text(head):
        return ""
    return "html" if head.lstrip().lower().startswith((b"<!doctype html", b"<html")) else "text"


def npy_header(file: File) -> NpyHeader | None:
    """None for another format, and for an array of objects, which is stored as a pickle."""
    head, numpy = file.read(12), sys.modules.get("numpy")
    if numpy is None or len(head) < 12 or not head.startswith(b"\x93NUMPY"):
        return None
    start = 10 if head[6] == 1 else 12
    length = int.from_bytes(head[8:start], "little")
    with suppress(Exception):  # a damaged header can be wrong in any way
        fields = ast.literal_eval(file.read(min(length, _LONGEST_NPY_HEADER), start).decode())
        shape, dtype = tuple(map(int, fields["shape"])), numpy.lib.format.descr_to_dtype(fields["descr"])
        if not dtype.hasobject:
            return NpyHeader(shape, str(dtype), math.prod(shape) * dtype.itemsize, file.size - start - length)
    return None


def _is_zlib(head: bytes) -> bool:
    """Its two magic bytes are too few to go by, so the stream must also decode."""
    with suppress(zlib.error):
        return head.startswith(b"\x78") and bool(zlib.decompressobj().decompress(head, _HEAD))
    return False


def _is_text(head: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
        return len(head) >= 8 and "".join(text.split()).isprintable()
    return False
