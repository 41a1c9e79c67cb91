"""The files that the failed code may have been reading. Only regular files are opened, and only to read."""

import ast
import fnmatch
import io
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, BinaryIO

from nbmem.diagnose.facts.frames import Frame, Path
from nbmem.diagnose.facts.scene import Scene
from nbmem.diagnose.facts.workers.loaders import loaders_in_reach
from nbmem.holders.catalog import describe
from nbmem.holders.children import nearby
from nbmem.holders.passive import is_a
from nbmem.records import Record

_MOST_FILES = 1024
_LONGEST_PATH = 4096
_SECONDS = 0.1  # a network disk may be slow to answer
_DECOMPRESSORS = ("gzip.", "bz2.", "lzma.", "compression.")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%\d*[sd]")


@dataclass(frozen=True, slots=True)
class File(Record):
    path: str
    size: int
    position: int | None = None  # of a file object that is still open
    decompressed: bool | None = None  # whether its file object decompresses it; None if only the path is known

    @property
    def label(self) -> str:
        """The path, safe to put between backticks in a sentence."""
        return "".join(letter if letter.isprintable() and letter != "`" else "?" for letter in self.path)

    def open(self) -> BinaryIO:
        """Never waits, should the path have become a FIFO meanwhile."""
        return open(self.path, "rb", opener=lambda path, flags: os.open(path, flags | getattr(os, "O_NONBLOCK", 0)))

    def read(self, size: int, offset: int = 0) -> bytes:
        """Empty if the file cannot be read."""
        with suppress(OSError), self.open() as stream:
            stream.seek(offset)
            return stream.read(size) or b""
        return b""


def files_in_reach(scene: Scene, frame: Frame) -> list[File]:
    """The files nearest to a frame. A worker's locals are lost, so there it may be any that the worker was given."""
    deadline = time.monotonic() + _SECONDS
    for clues in _clues(scene, frame):
        found: dict[str, File] = {}
        for clue in clues:
            for file in _files(clue, expand=frame.in_worker):
                known = found.setdefault(os.path.abspath(file.path), file)
                if known.decompressed is None or file.decompressed:
                    found[os.path.abspath(file.path)] = file
            if len(found) >= _MOST_FILES or time.monotonic() > deadline:
                break
        if found:
            return list(found.values())
    return []


def dataset_values(scene: Scene) -> list[object]:
    """What the dataset holds, if the failure came out of a DataLoader."""
    return _around(loader.dataset for loader in loaders_in_reach(scene) if loader.fetching)


def _clues(scene: Scene, start: Frame) -> Iterator[list[object]]:
    """Groups of values that may be files or paths, the most telling first."""
    outwards = scene.frames[scene.frames.index(start) :: -1]
    if start.in_worker:
        written = (_written(code, frame) for frame in outwards if frame.in_worker and (code := _function(frame)))
        yield dataset_values(scene) + _around(value for values in written for value in values)
    for frame in outwards:
        own = [frame.evaluate(name) for name in frame.values]
        if start.in_worker:
            if frame.is_users and frame.statement and not frame.in_worker:
                yield _around([*_written(frame.statement, frame), *own])
            continue
        streams = [value for value in own if is_a(value, "_io._IOBase")]
        named = list(_written(frame.node, frame)) if frame.node else []
        yield [value for value in named if is_a(value, "_io._IOBase")]
        yield named
        yield streams
        yield own
        if code := _function(frame):
            yield list(_written(code, frame))
    yield _around(value for _, value in scene.used)


def _function(frame: Frame) -> ast.stmt | None:
    parsed, node = frame.parsed, frame.node
    return parsed.scope_of(node) if parsed and node else None


def _around(values: Iterable[object]) -> list[object]:
    return [value for _, value in nearby((("", value) for value in values), depth=4, width=_MOST_FILES)]


def _written(code: ast.AST, frame: Frame) -> Iterator[object]:
    """The values that the code names, and its strings, with `*` for each field of an f-string."""
    for node in ast.walk(code):
        if isinstance(node, ast.JoinedStr):
            yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
        elif isinstance(node, ast.Constant | Path):
            yield frame.evaluate(node)


def _files(clue: object, *, expand: bool) -> Iterator[File]:
    if is_a(clue, "_io._IOBase"):
        value = describe(clue)
        if isinstance(value.literal, str) and type(clue) is not io.BufferedWriter and (file := _regular(value.literal)):
            yield replace(file, position=_position(clue), decompressed=value.type.startswith(_DECOMPRESSORS))
        return
    named: Any = describe(clue).literal if is_a(clue, "pathlib.PurePath") else clue
    if not is_a(named, str) or not 0 < len(path := str.__str__(named)) < _LONGEST_PATH:
        return
    if file := _regular(path):
        yield file
    elif expand:
        yield from filter(None, map(_regular, _matches(path)))


def _regular(path: str) -> File | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            return File(path, status.st_size)
    return None


def _matches(path: str) -> list[str]:
    """What a folder holds, or what a pattern such as `shards/{}.tfrecord` stands for."""
    folder, pattern = (path, "*") if os.path.isdir(path) else os.path.split(_PLACEHOLDER.sub("*", path))
    says_something = folder.strip("/\\") or "." in pattern
    if "*" in pattern and pattern.count("*") <= 4 and says_something:
        with suppress(OSError, ValueError), os.scandir(folder or ".") as entries:
            names = fnmatch.filter((entry.name for entry in islice(entries, _MOST_FILES)), pattern)
            return [os.path.join(folder, name) for name in sorted(names)]
    return []


def _position(stream: object) -> int | None:
    with suppress(OSError, ValueError):
        if type(stream) is io.BufferedReader or type(stream) is io.FileIO:
            return stream.tell()
    return None
