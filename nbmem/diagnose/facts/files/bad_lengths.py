"""Works out whether the failed request was a length read from a file, and from which."""

import ast
import linecache
import re
import time
from typing import Any, NamedTuple

from nbmem.diagnose.errors.confirm import SIZED_CALL
from nbmem.diagnose.facts.files.formats import NpyHeader, npy_header, sniff
from nbmem.diagnose.facts.files.in_reach import File, dataset_values, files_in_reach
from nbmem.diagnose.facts.files.length_fields import TFRECORD, Field, layouts_in, locate, walk_pickle, walk_records
from nbmem.diagnose.facts.files.readers import find_reading
from nbmem.diagnose.facts.frames import Frame, Path
from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.passive import attribute, is_a
from nbmem.source.names import words

CODECS = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma", "zstd": "zstd", "zlib": "zlib", "zip": "zipfile"}

_SECONDS = 0.15
_LINES_ABOVE = 30
_INNER_FRAMES = 4
_WIDEST_ITEM = 8  # a length may count items instead of bytes
_BEST_COMPRESSION = 1100
_DECODES = re.compile(r"unpack|from_bytes|frombuffer|fromfile")
_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip")
_SIDECARS = (".index", ".idx", ".tfindex", ".txt", ".json", ".csv", ".md", ".yaml", ".py", ".ipynb", ".log")


class BadLength(NamedTuple):
    file: File
    claimed: int | None = None  # None if the length is lost with a worker, and cannot be found in the file
    field: Field | None = None
    content: str = ""  # what the file is instead, as `sniff` names it
    reader: str = "records"  # or "tfrecord", "pickle", "npy"
    header: NpyHeader | None = None


def measure_bad_lengths(scene: Scene) -> tuple[BadLength, ...]:
    """The files that can have caused the failure, the likeliest first."""
    if scene.failure.form == "worker-died":
        return ()
    deadline, call = time.monotonic() + _SECONDS, find_reading(scene)
    if call and call.row.format == "npy":
        return tuple(_in_npy_headers(scene, call.frame))
    if call and call.row.format:
        # The arrays of an archive are compressed, so they may be far longer than the file.
        return () if call.row.format == "npz" else tuple(_in_pickles(scene, call.frame, deadline))
    for frame in reversed(scene.frames[-_INNER_FRAMES:]):
        if SIZED_CALL.search(frame.text) and _DECODES.search(code := _code_around(scene, frame)):
            return tuple(_in_records(scene, frame, code, deadline))
    return ()


def _in_npy_headers(scene: Scene, frame: Frame) -> list[BadLength]:
    failure = scene.failure
    headers = ((file, npy_header(file)) for file in files_in_reach(scene, frame))
    return [
        BadLength(file, header.bytes, reader="npy", header=header)
        for file, header in headers
        if header and header.bytes > header.stored and failure.requested in (None, header.bytes)
    ]


def _in_pickles(scene: Scene, frame: Frame, deadline: float) -> list[BadLength]:
    files = (file for file in files_in_reach(scene, frame) if not file.decompressed)
    fields = ((file, walk_pickle(file, deadline)) for file in files)
    return [
        BadLength(file, field.value, field, sniff(file), "pickle")
        for file, field in fields
        if field and field.value >= (scene.free or 0) // 2
    ]


def _in_records(scene: Scene, frame: Frame, code: str, deadline: float) -> list[BadLength]:
    files, numbers = files_in_reach(scene, frame), _numbers(frame)
    files = [file for file in files if not file.path.endswith(_SIDECARS)] or files
    options = _options(scene) if any(file.decompressed is None for file in files) else set()
    found = []
    for file in files:
        if time.monotonic() > deadline + _SECONDS:
            break
        content = sniff(file)
        if _is_decompressed(file, content, code if frame.is_users else "", options):
            absurd = [number for number in numbers if number > file.size * _BEST_COMPRESSION]
            found += [BadLength(file, max(absurd))] if absurd else []
        elif bad := _in_file(scene, file, content, numbers, _is_tfrecord(frame), code, deadline):
            found.append(bad)
    found = [bad for bad in found if _accounts_for_request(bad, scene)]
    best = max(map(_weight, found), default=0)
    return [bad for bad in found if _weight(bad) == best]


def _in_file(
    scene: Scene, file: File, content: str, numbers: list[int], tfrecord: bool, code: str, deadline: float
) -> BadLength | None:
    reader = "tfrecord" if tfrecord else "records"
    sound, fault = walk_records(file, [TFRECORD] if tfrecord else layouts_in(code), deadline)
    if numbers and not (fault and fault.value in numbers):
        if too_long := [number for number in numbers if number > file.size]:
            field = locate(file, too_long)
            return BadLength(file, field.value if field else max(too_long), field, content if field else "", reader)
        return None
    # Without the reader's own numbers, the layout is a guess until something bears it out.
    if fault and (numbers or tfrecord or content or fault.records_before > 1 or 0 < fault.swapped < file.size):
        return BadLength(file, fault.value, fault, content, reader)
    fits_easily = 2 * file.size < (scene.free or 0)
    return BadLength(file, reader=reader) if not sound and fits_easily else None


def _weight(bad: BadLength) -> int:
    return (bad.claimed is not None) + (bad.field is not None)


def _accounts_for_request(bad: BadLength, scene: Scene) -> bool:
    requested = scene.failure.requested
    if requested is not None:
        return requested > bad.file.size - (bad.field.offset if bad.field else 0)
    if bad.claimed is None or bad.content or scene.failure.form == "absurd":
        return True
    return bad.claimed * _WIDEST_ITEM >= (scene.free or 0)


def _is_tfrecord(frame: Frame) -> bool:
    return not frame.is_users and "tfrecord" in re.split(r"[\\/]", frame.filename)


def _code_around(scene: Scene, frame: Frame) -> str:
    """The function that failed, with the user's helpers that it calls."""
    if not ((parsed := frame.parsed) and (node := frame.node)):
        return "".join(linecache.getlines(frame.filename)[max(0, frame.line - _LINES_ABOVE) : frame.line])
    own, body = parsed.top_level(node), parsed.tree.body
    code = [own] if parsed.function_of(node) else body[: body.index(own) + 1][-_LINES_ABOVE:]
    return "\n".join(map(ast.unparse, scene.program.with_callees(*code)))


def _numbers(frame: Frame) -> list[int]:
    """The whole numbers from which the failing expression worked out its size."""
    paths = [node for node in ast.walk(frame.node) if isinstance(node, Path)] if frame.span and frame.node else None
    values: list[Any] = list(map(frame.evaluate, paths or words(frame.text) & frame.values.keys()))
    values += [item for value in values if type(value) in (tuple, list) for item in value[:8]]
    return [int(value) for value in values if is_a(value, int, "numpy.integer") and value > 0]


def _options(scene: Scene) -> set[str]:
    """The dataset's settings that may name a codec: `compression_type="gzip"`, `opener=gzip.open`."""
    values = dataset_values(scene)
    modules = [attribute(value, "__module__") for value in values if is_a(value, "types.FunctionType", type)]
    return {name.lower() for name in (*values, *modules) if type(name) is str}


def _is_decompressed(file: File, content: str, code: str, options: set[str]) -> bool:
    if file.decompressed is not None or content not in CODECS:
        return bool(file.decompressed)
    if CODECS[content] in options:
        return True
    # Code that opens files in both ways goes by their suffix.
    chooses = re.search(r"(?<![\w.])open\b", code)
    return f"{CODECS[content]}." in code and (not chooses or file.path.endswith(_SUFFIXES))
