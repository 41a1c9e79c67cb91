"""A reader asked for all of a large file.

**Evidence.** The failure came from `np.load`, `torch.load`, `read_csv`, `read_parquet`, `json.load`, `.read()` or
their like, in the kernel or in a worker, and the file is large next to the memory that the notebook can have.

**Fix.** `np.load` gets `mmap_mode` and `torch.load` gets `mmap=True`, so that only the parts in use are read. The mode
is `"c"`, which takes writes and leaves the file as it is. Where such a mapping would itself be refused (under
`ulimit -d`, on Windows, or for a file near the size of RAM) it is `"r"`, and only if no code so far writes to the
array. The file must not be overwritten while it is mapped. For other readers, the card shows how to read in pieces.
"""

import ast
import sys
from dataclasses import dataclass

import psutil

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.files.formats import NpyHeader, npy_header, sniff
from nbmem.diagnose.files.in_reach import File, files_in_reach
from nbmem.diagnose.files.readers import Reader, Reading, reading
from nbmem.diagnose.rewrites.mapped_load import map_array, map_tensors
from nbmem.diagnose.running.accumulators import vanished
from nbmem.diagnose.workers.loaders import loaders_in_reach
from nbmem.records import Action, Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.units import MIB, format_bytes, format_shape

_SMALLEST = 32 * MIB
_LARGE_SHARE = 4  # a file is the reason if it needs a quarter of all that the notebook can have
_PACKING = 5  # roughly what compression saves
_PACKED = ("gzip", "bzip2", "xz", "zstd")
# Roughly the peak in memory for each byte on disk. It ranks the finding, and is never shown.
_GROWTH: dict[Reader, int] = {
    "csv": 4,
    "parquet": 20,
    "json": 10,
    "json-table": 15,
    "numbers": 4,
    "pickle": 3,
    "stream": 2,
}
_IN_PIECES: dict[Reader, Advice] = {
    "npy": Advice("Map the file, so that only the parts in use are read.", 'np.load(PATH, mmap_mode="r")'),
    "npz": Advice("An `.npz` archive cannot be mapped. Save the array with `np.save`, and load it with `mmap_mode`."),
    "torch": Advice(
        "Map the file, so that only the tensors in use are read. That needs the zip format of torch 1.6 and later.",
        'torch.load(PATH, map_location="cpu", mmap=True)',
    ),
    "csv": Advice(
        "Read it in chunks, or only the columns that you need, with `usecols`.",
        "for chunk in pd.read_csv(PATH, chunksize=100_000):\n    ...",
    ),
    "parquet": Advice(
        "Read only the columns that you need, with `columns`, or read it in batches.",
        "for batch in pyarrow.parquet.ParquetFile(PATH).iter_batches():\n    ...",
    ),
    "json": Advice("Store one record on each line and parse line by line, or stream it with the `ijson` package."),
    "json-table": Advice(
        "With one record on each line, it can be read in chunks.",
        "for chunk in pd.read_json(PATH, lines=True, chunksize=100_000):\n    ...",
    ),
    "numbers": Advice("Read fewer rows or columns at a time, with `max_rows` and `usecols`."),
    "raw": Advice("Map the file, so that only the parts in use are read.", 'np.memmap(PATH, dtype=..., mode="r")'),
    "pickle": Advice("A pickle can only be loaded whole. Save the data in several files, or as `.npy` or Parquet."),
    "stream": Advice(
        "Go through it line by line, or in blocks with `read(size)`.",
        "with open(PATH) as lines:\n    for line in lines:\n        ...",
    ),
}


@dataclass(frozen=True)
class LoadedFile:
    file: File
    content: str
    header: NpyHeader | None
    maps_privately: bool  # whether the system would grant a copy-on-write mapping of this size
    stale_workers: tuple[str, ...]  # loaders whose persistent workers would keep the old code


def collect(live: Live) -> LoadedFile | None:
    failure = live.evidence.failure
    if failure.form == "worker-died" or (found := reading(live.evidence)) is None:
        return None
    if not (files := sorted(files_in_reach(live, found.frame), key=lambda file: -file.size)):
        return None
    headers = ((file, npy_header(file)) for file in files if found.reader == "npy")
    asked_for = (pair for pair in headers if pair[1] and failure.requested in (None, pair[1].bytes))
    file, header = next(asked_for, (files[0], None))
    fetching = [loader for loader in loaders_in_reach(live) if loader.fetching] if failure.in_worker else []
    stale = tuple(loader.name for loader in fetching if loader.name and loader.persistent)
    return LoadedFile(file, sniff(file), header, _maps_privately(live.evidence, file), stale)


def judge(evidence: Evidence) -> Finding | None:
    if (loaded := evidence.fact(LoadedFile)) is None or (found := reading(evidence)) is None:
        return None
    if evidence.failure.resource != "host":
        return None
    file, header, requested = loaded.file, loaded.header, evidence.failure.requested or 0
    if header and header.bytes > header.stored:
        return None
    growth = _GROWTH.get(found.reader, 1) * (_PACKING if loaded.content in _PACKED else 1)
    # A file may be packed far more tightly than usual. What the reader had taken by the stop shows that.
    needs = max(file.size * growth, requested, vanished(evidence) if evidence.stop else 0)
    if needs < max(_SMALLEST, evidence.shortfall or 0):
        return None
    could_have = (evidence.room or 0) + evidence.held.total() - evidence.held.in_frames()
    strength = Strength.POSSIBLE
    if needs * _LARGE_SHARE >= could_have:
        strength = Strength.CERTAIN if header or file.size > (evidence.room or 0) else Strength.LIKELY
    fixes, advice = _remedies(evidence, found, loaded)
    return Finding(
        "whole-file-load",
        _summary(found, loaded, requested),
        culprits=(file.label, _reader_name(found)),
        fixes=fixes,
        advice=advice,
        strength=strength,
        bytes=max(file.size, requested),
    )


def _maps_privately(evidence: Evidence, file: File) -> bool:
    """Such a mapping is charged in full by these limits, and by Windows, though it takes no memory."""
    charged = sys.platform == "win32" or evidence.account.host.limit.name.startswith("RLIMIT")
    return not charged and file.size < psutil.virtual_memory().total * 0.9


def _reader_name(found: Reading) -> str:
    if found.reader != "npz" and (call := found.call):
        return ast.unparse(call.func)
    return {"npz": "np.load", "stream": "read"}.get(found.reader, found.frame.function)


def _summary(found: Reading, loaded: LoadedFile, requested: int) -> str:
    name, reader, size = f"`{loaded.file.label}`", f"`{_reader_name(found)}`", format_bytes(loaded.file.size)
    if found.reader == "npz":
        figure = f": {format_bytes(requested)}" if requested else ""
        return f"{reader} reads a whole array of {name} into memory at once{figure}."
    if header := loaded.header:
        size = f"{format_shape(header.shape)} {header.dtype} is {format_bytes(header.bytes)}"
    elif found.reader in _GROWTH and found.reader != "stream":
        size += " on disk, and more while it is parsed"
    where = ", in every worker" if found.frame.in_worker else ""
    return f"{reader} reads all of {name} into memory at once{where}: {size}."


def _remedies(evidence: Evidence, found: Reading, loaded: LoadedFile) -> tuple[tuple[Fix, ...], tuple[Advice, ...]]:
    advice = _IN_PIECES[found.reader]
    try:
        if fix := _mapping(evidence, found, loaded):
            return (fix,), ()
        text = advice.text
    except UnsafeEdit as obstacle:
        text = f"{advice.text} That cannot be done as the code stands: {obstacle}."
    return (), (Advice(text, advice.code.replace("PATH", repr(loaded.file.path))),)


def _mapping(evidence: Evidence, found: Reading, loaded: LoadedFile) -> Fix | None:
    parsed, call = found.caller.parsed, found.call
    if parsed is None or call is None or evidence.account.host.limit.name == "RLIMIT_AS":
        return None
    source = found.frame.values.get("file") or found.frame.values.get("f")
    if found.reader in ("npy", "torch") and source and source.kind == "file":
        raise UnsafeEdit("only a path can be mapped, and the call is given an open file")
    note = "Writes stay in memory and leave the file as it is."
    if loaded.header and loaded.maps_privately:
        option, edit = 'mmap_mode="c"', map_array(evidence.cells, parsed, call, writable=True)
    elif loaded.header:
        option, edit = 'mmap_mode="r"', map_array(evidence.cells, parsed, call, writable=False)
        note = "The array is read-only: copy a slice before you change it."
    elif found.reader == "torch" and loaded.content == "zip" and loaded.maps_privately:
        option, edit = "mmap=True", map_tensors(parsed, call)
    else:
        return None
    return Fix(
        f"Map `{loaded.file.label}` with `{option}`",
        "same-results",
        note=f"{note} Do not overwrite the file while it is in use.",
        frees=loaded.file.size,
        edits=(edit,),
        actions=tuple(
            Action("rebuild_loader", f"End the persistent workers of `{name}`", {"target": name, "changes": {}})
            for name in loaded.stale_workers
        ),
    )
