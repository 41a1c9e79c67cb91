"""Counts the rows that a running join would give, from hashes of its keys and without joining."""

import sys
import time
from typing import NamedTuple

from nbmem.diagnose.facts.known_calls import known_calls
from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.catalog import describe
from nbmem.libraries.rows import Join, Tables

_MOST_ROWS = 400_000  # of each side; a longer one is sampled
_FEW_ROWS = 20_000  # the sample for when memory is too short for the usual one
_GROWTH = 2  # times the rows of both tables
_SECONDS = 0.2
_MISSING_VALUES = ("nan", "None", "<NA>", "NaT")


class JoinSize(NamedTuple):
    rows: int
    exact: bool
    worst_row: int = 0  # a row on the left that has the key with the most pairs
    worst: tuple[int, int] = (0, 0)  # how often that key comes on each side


class Explosion(NamedTuple):
    tables: tuple[str | None, ...]
    lengths: tuple[int, ...]
    keys: tuple[str, ...]
    size: JoinSize
    bytes: int
    worst_key: str
    worst_is_missing: bool
    better: tuple[str, JoinSize] | None  # a column to join on as well, and what that gives


def measure_explosion(scene: Scene) -> Explosion | None:
    running = ((call.row, call.row.read(call.frame.locals)) for call in known_calls(scene, Join) if call.frame.live)
    if (found := next(((row, join) for row, join in running if join), None)) is None:
        return None
    row, join = found
    deadline, size, lengths = time.thread_time() + _SECONDS, count_rows(row, join), tuple(map(len, join.tables))
    if size.rows < _GROWTH * sum(lengths):
        return None
    stated = (scene.failure.shape or (0,))[-1]
    if not size.exact and 0.8 * size.rows < stated < 1.25 * size.rows:
        size = size._replace(rows=stated)
    worst = [row.value_at(key, size.worst_row) for key in join.keys[0]]
    return Explosion(
        tables=tuple(scene.name_of(id(table)) for table in join.tables),
        lengths=lengths,
        keys=join.names,
        size=size,
        bytes=size.rows * sum((describe(table).bytes or 0) // len(table) for table in join.tables),
        worst_key=", ".join(repr(str(value)[:40]) if isinstance(value, str) else str(value)[:40] for value in worst),
        worst_is_missing=any(not isinstance(value, str) and str(value) in _MISSING_VALUES for value in worst),
        better=_better_key(row, join, deadline),
    )


def count_rows(row: Join, join: Tables) -> JoinSize:
    try:
        return _counted(row, join, _MOST_ROWS)
    except MemoryError:
        pass  # tried again outside this block, where the traceback no longer holds the first attempt
    return _counted(row, join, _FEW_ROWS)


def _counted(row: Join, join: Tables, most_rows: int) -> JoinSize:
    lengths = [len(table) for table in join.tables]
    if not join.names:
        return JoinSize(lengths[0] * lengths[1], exact=True)
    numpy = sys.modules["numpy"]
    generator = numpy.random.default_rng(0)
    taken = [numpy.arange(n) if n <= most_rows else generator.integers(n, size=most_rows) for n in lengths]
    scales = [n / max(1, len(rows)) for n, rows in zip(lengths, taken, strict=True)]
    (left, first, left_counts), (right, _, right_counts) = (
        numpy.unique(row.hashes(keys, rows), return_index=True, return_counts=True)
        for keys, rows in zip(join.keys, taken, strict=True)
    )
    _, on_left, on_right = numpy.intersect1d(left, right, assume_unique=True, return_indices=True)
    matched = left_counts[on_left] * scales[0], right_counts[on_right] * scales[1]
    pairs = matched[0] * matched[1]
    kept = join.how in ("left", "outer", "full"), join.how in ("right", "outer", "full")
    alone = sum(n - counts.sum() for n, counts, keep in zip(lengths, matched, kept, strict=True) if keep)
    size = JoinSize(round(pairs.sum() + alone), exact=max(lengths) <= most_rows)
    if not len(pairs):
        return size
    worst = pairs.argmax()
    repeats = round(matched[0][worst]), round(matched[1][worst])
    return size._replace(worst_row=int(taken[0][first[on_left[worst]]]), worst=repeats)


def _better_key(row: Join, join: Tables, deadline: float) -> tuple[str, JoinSize] | None:
    shortest, longest = sorted(map(len, join.tables))
    left, right = (list(table.columns) for table in join.tables)
    for name in (name for name in left if type(name) is str and left.count(name) == right.count(name) == 1):
        if name in join.names or time.thread_time() > deadline:
            continue
        first, second = ([*keys, table[name]] for keys, table in zip(join.keys, join.tables, strict=True))
        wider = join._replace(names=(*join.names, name), keys=(first, second))
        try:
            size = count_rows(row, wider)
        except TypeError:  # its values cannot be hashed
            continue
        # Columns that merely share a name match next to nothing.
        if size.rows <= longest + shortest and count_rows(row, wider._replace(how="inner")).rows >= shortest // 2:
            return name, size
    return None
