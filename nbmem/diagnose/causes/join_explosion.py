"""The keys of a join repeat on both sides, so its rows multiply.

**Evidence.** The failure is inside pandas' `merge` or `join`, or polars' `DataFrame.join`, and the result would have
several times the rows of both tables together. They are counted from hashes of the keys; beyond 400,000 rows a side,
from a sample. Cross joins count too.

**Fix.** Advice only: the card names the keys, the one that repeats most, and a shared column that would make the join
unique. Dropping duplicates would run, but give a wrong answer.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbmem.diagnose.arrays.joins import Join, Size, failing_join
from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.request import is_last_straw
from nbmem.diagnose.running.lineage import name_of
from nbmem.holders.catalog import describe
from nbmem.records import Advice, Finding, Strength
from nbmem.units import format_bytes, listed

_GROWTH = 2  # times the rows of both tables
_FEW_ROWS = 20_000  # the sample for when memory is too short for the usual one
_SECONDS = 0.2


@dataclass(frozen=True)
class Explosion:
    tables: tuple[str | None, ...]
    lengths: tuple[int, ...]
    keys: tuple[str, ...]
    size: Size
    bytes: int
    worst_key: str
    better: tuple[str, Size] | None  # a column to join on as well, and what that gives


def collect(live: Live) -> Explosion | None:
    if (join := failing_join(live)) is None:
        return None
    deadline, size = time.thread_time() + _SECONDS, _size(join)
    lengths = tuple(map(len, join.tables))
    if size.rows < _GROWTH * sum(lengths):
        return None
    stated = (live.evidence.failure.shape or (0,))[-1]
    if not size.exact and 0.8 * size.rows < stated < 1.25 * size.rows:
        size = size._replace(rows=stated)
    row_bytes = sum((describe(table).bytes or 0) // len(table) for table in join.tables)
    return Explosion(
        tables=tuple(name_of(live.evidence, id(table)) for table in join.tables),
        lengths=lengths,
        keys=join.names,
        size=size,
        bytes=size.rows * row_bytes,
        worst_key=join.key_at(size.worst_row) if join.names else "",
        better=_better_key(join, deadline),
    )


def judge(evidence: Evidence) -> Finding | None:
    if (found := evidence.fact(Explosion)) is None:
        return None
    left, right = (
        f"`{name}`" if name else f"the {side} table" for name, side in zip(found.tables, ("left", "right"), strict=True)
    )
    about = "" if found.size.exact else "about "
    result = (
        f"{left} ({found.lengths[0]:,} rows) and {right} ({found.lengths[1]:,}) gives "
        f"{about}{found.size.rows:,} rows, about {format_bytes(found.bytes)}."
    )
    if found.keys:
        on_left, on_right = found.size.worst
        verb = "repeats" if len(found.keys) == 1 else "repeat"
        summary = (
            f"{listed(found.keys)} {verb} on both sides, so joining {result} "
            f"The key `{found.worst_key}` alone pairs {about}{on_left:,} rows with {on_right:,}."
        )
    else:
        summary = f"A cross join pairs every row with every row, so that of {result}"
    return Finding(
        "join-explosion",
        summary,
        culprits=(*found.keys[:3], *filter(None, found.tables)),
        advice=tuple(_advice(found)),
        strength=Strength.POSSIBLE if is_last_straw(evidence, found.bytes) else Strength.CERTAIN,
        bytes=found.bytes,
        explains_size=True,
    )


def _size(join: Join) -> Size:
    try:
        return join.size()
    except MemoryError:
        pass  # tried again outside this block, where the traceback no longer holds the first attempt
    return join.size(_FEW_ROWS)


def _better_key(join: Join, deadline: float) -> tuple[str, Size] | None:
    shortest, longest = sorted(map(len, join.tables))
    for name in join.other_shared_columns():
        if time.thread_time() > deadline:
            break
        try:
            size = _size(join.also_on(name))
        except TypeError:  # its values cannot be hashed
            continue
        # Columns that merely share a name match next to nothing.
        if size.rows <= longest + shortest and _size(replace(join.also_on(name), how="inner")).rows >= shortest // 2:
            return name, size
    return None


def _advice(found: Explosion) -> Iterator[Advice]:
    if found.better:
        name, size = found.better
        rows = f"{'' if size.exact else 'about '}{size.rows:,} rows"
        yield Advice(f"Both tables have `{name}`. Joining on it too gives {rows}.", f"on={[*found.keys, name]!r}")
    if not found.keys:
        yield Advice("Filter the tables first, or join one block of rows at a time and keep only what you need of it.")
    elif {"nan", "None", "<NA>", "NaT"} & set(found.worst_key.split(", ")):
        yield Advice("pandas matches missing keys with each other. Drop those rows from one side first, with `dropna`.")
    elif not found.better:
        yield Advice(
            "Add the rest of the key, or aggregate one side to one row for each key first. "
            "The join's `validate` option refuses keys that repeat."
        )
