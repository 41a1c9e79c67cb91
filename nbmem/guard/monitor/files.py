"""Small files that are read or rewritten many times a second."""

import json
import mmap
import os
from contextlib import suppress


def read(path: str) -> bytes:
    """A system file after a newline, so that each line has one in front; only that newline if it is unreadable."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b"\n"
    try:
        return b"\n" + os.read(descriptor, 16384)
    except OSError:
        return b"\n"
    finally:
        os.close(descriptor)


def number(text: bytes, label: bytes) -> int | None:
    """The number on the line that starts with `label`."""
    start = text.find(b"\n" + label)
    words = text[start + 1 + len(label) : start + 64 + len(label)].split(None, 1) if start >= 0 else []
    return int(words[0]) if words and words[0].isdigit() else None


def kib(text: bytes, label: bytes) -> int:
    return (number(text, label) or 0) * 1024


def held(status: bytes) -> int:
    """The bytes in a process's `status` that the system cannot take back."""
    if b"\nRssAnon:" not in status:
        return kib(status, b"VmRSS:")
    return kib(status, b"RssAnon:") + kib(status, b"RssShmem:")


def private(statm: bytes) -> int:
    """The resident bytes in a process's `statm` that are neither shared nor backed by files."""
    pages = statm.split()
    return (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if len(pages) > 2 else 0


def stat_fields(pid: int) -> list[bytes]:
    """The fields of a process's `stat` from its state on, which is field 3 in the manual."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def process_ids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def open_private(path: str, flags: int = 0) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0) | flags, 0o600)


def rewrite(descriptor: int, document: object) -> None:
    """Make `document` the file's first line. Truncating would cost far more, so what follows that line is junk."""
    with suppress(OSError):  # a full disk costs the record, and nothing else
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, json.dumps(document).encode() + b"\n")
