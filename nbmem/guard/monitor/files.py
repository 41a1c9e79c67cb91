"""The black box's files, which are rewritten many times a second."""

import json
import os
from contextlib import suppress


def open_private(path: str, flags: int = 0) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0) | flags, 0o600)


def rewrite(descriptor: int, document: object) -> None:
    """Make `document` the file's first line. Truncating would cost far more, so what follows that line is junk."""
    with suppress(OSError):  # a full disk costs the record, and nothing else
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, json.dumps(document).encode() + b"\n")
