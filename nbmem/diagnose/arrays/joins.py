"""Counts the rows that a join would give, from hashes of its keys and without joining."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbmem.diagnose.capture import Live
from nbmem.holders.passive import MISSING, is_a

_MOST_ROWS = 400_000  # of each side; a longer one is sampled


class Size(NamedTuple):
    rows: int
    exact: bool
    worst_row: int = 0  # a row on the left that has the key with the most pairs
    worst: tuple[int, int] = (0, 0)  # how often that key comes on each side


@dataclass(frozen=True)
class Join:
    """Two live pandas or polars tables, and the arrays of their keys."""

    tables: tuple[Any, Any]
    names: tuple[str, ...]  # of the keys; none for a cross join
    keys: tuple[Sequence[Any], Sequence[Any]]
    how: str

    @property
    def is_polars(self) -> bool:
        return is_a(self.tables[0], "polars.DataFrame")

    def other_shared_columns(self) -> Iterator[str]:
        left, right = (list(table.columns) for table in self.tables)
        shared = (name for name in left if type(name) is str and left.count(name) == right.count(name) == 1)
        return (name for name in shared if name not in self.names)

    def also_on(self, name: str) -> "Join":
        left, right = ([*keys, table[name]] for keys, table in zip(self.keys, self.tables, strict=True))
        return Join(self.tables, (*self.names, name), (left, right), self.how)

    def key_at(self, row: int) -> str:
        values = (key[row] if self.is_polars else sys.modules["pandas"].Series(key).iloc[row] for key in self.keys[0])
        return ", ".join(repr(str(value)[:40]) if isinstance(value, str) else str(value)[:40] for value in values)

    def size(self, most_rows: int = _MOST_ROWS) -> Size:
        lengths = [len(table) for table in self.tables]
        if not self.names:
            return Size(lengths[0] * lengths[1], exact=True)
        numpy = sys.modules["numpy"]
        generator = numpy.random.default_rng(0)
        taken = [numpy.arange(n) if n <= most_rows else generator.integers(n, size=most_rows) for n in lengths]
        scales = [n / max(1, len(rows)) for n, rows in zip(lengths, taken, strict=True)]
        (left, first, left_counts), (right, _, right_counts) = (
            numpy.unique(self._hashes(keys, rows), return_index=True, return_counts=True)
            for keys, rows in zip(self.keys, taken, strict=True)
        )
        _, on_left, on_right = numpy.intersect1d(left, right, assume_unique=True, return_indices=True)
        matched = left_counts[on_left] * scales[0], right_counts[on_right] * scales[1]
        pairs = matched[0] * matched[1]
        kept = self.how in ("left", "outer", "full"), self.how in ("right", "outer", "full")
        alone = sum(n - counts.sum() for n, counts, keep in zip(lengths, matched, kept, strict=True) if keep)
        size = Size(round(pairs.sum() + alone), exact=max(lengths) <= most_rows)
        if not len(pairs):
            return size
        worst = pairs.argmax()
        repeats = round(matched[0][worst]), round(matched[1][worst])
        return size._replace(worst_row=int(taken[0][first[on_left[worst]]]), worst=repeats)

    def _hashes(self, keys: Sequence[Any], rows: Any) -> Any:
        if self.is_polars:
            # In polars a missing key matches nothing, so each gets a hash that no other row has.
            table = sys.modules["polars"].DataFrame({str(n): key.gather(rows) for n, key in enumerate(keys)})
            hashes = table.hash_rows().to_numpy(writable=True)
            for column in table:
                missing = column.is_null().to_numpy()
                hashes[missing] = sys.modules["numpy"].random.default_rng().integers(2**63, size=missing.sum())
            return hashes
        pandas = sys.modules["pandas"]
        columns = (pandas.Series(key, copy=False).take(rows).reset_index(drop=True) for key in keys)
        table = pandas.DataFrame(dict(enumerate(map(_comparable, columns))), copy=False)
        return pandas.util.hash_pandas_object(table, index=False).to_numpy()


def failing_join(live: Live) -> Join | None:
    for frame, _ in live.frames:
        if frame.module == "pandas.core.reshape.merge" and frame.function == "_cross_merge":
            return Join((live.resolve("left", frame), live.resolve("right", frame)), (), ((), ()), "cross")
        if frame.module == "pandas.core.reshape.merge" and frame.function == "get_result":
            return _pandas_join(live.resolve("self", frame))
        if frame.module == "polars.dataframe.frame" and frame.function == "join":
            names = ("self", "other", "on", "left_on", "right_on", "how")
            return _polars_join(*(live.resolve(name, frame) for name in names))
    return None


def _comparable(column: Any) -> Any:
    """Keys that pandas finds equal must hash alike, whatever their width or resolution."""
    if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not column.abs().max() > 2**53):
        return column.astype("float64")
    return column.dt.as_unit("us") if column.dtype.kind == "M" and hasattr(column.dt, "as_unit") else column


def _pandas_join(merge: Any) -> Join | None:
    if merge is MISSING:
        return None
    tables = merge.orig_left, merge.orig_right
    left, right = (
        list(keys) or [table.index.get_level_values(level) for level in range(table.index.nlevels)]
        for keys, table in zip((merge.left_join_keys, merge.right_join_keys), tables, strict=True)
    )
    given = [name if type(name) in (str, int) else None for name in merge.left_on or ()] or tables[0].index.names
    names = tuple("index" if name is None else str(name) for name in given)
    return Join(tables, names, (left, right), merge.how) if len(left) == len(right) else None


def _polars_join(left: Any, right: Any, on: Any, left_on: Any, right_on: Any, how: Any) -> Join | None:
    if how == "cross":
        return Join((left, right), (), ((), ()), how)
    sides = [[names] if type(names) is str else names for names in ((left_on, right_on) if on is None else (on, on))]
    if "numpy" not in sys.modules or not all(
        type(s) in (list, tuple) and all(type(n) is str for n in s) for s in sides
    ):
        return None
    return Join((left, right), tuple(sides[0]), ([left[n] for n in sides[0]], [right[n] for n in sides[1]]), how)
