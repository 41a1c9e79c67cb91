import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from nbmem.libraries.rows import Join, Tables


def _join(own: Mapping[str, Any]) -> Tables | None:
    left, right, how = own["self"], own["other"], own["how"]
    if how == "cross":
        return Tables((left, right), (), ((), ()), how)
    given = (own["left_on"], own["right_on"]) if own["on"] is None else (own["on"], own["on"])
    sides = [[names] if type(names) is str else names for names in given]
    are_names = all(type(side) in (list, tuple) and all(type(name) is str for name in side) for side in sides)
    if not are_names or "numpy" not in sys.modules:
        return None
    return Tables((left, right), tuple(sides[0]), ([left[n] for n in sides[0]], [right[n] for n in sides[1]]), how)


def _hashes(keys: Sequence[Any], rows: Any) -> Any:
    """A missing key matches nothing, so each gets a hash that no other row has."""
    table = sys.modules["polars"].DataFrame({str(n): key.gather(rows) for n, key in enumerate(keys)})
    hashes = table.hash_rows().to_numpy(writable=True)
    for column in table:
        missing = column.is_null().to_numpy()
        hashes[missing] = sys.modules["numpy"].random.default_rng().integers(2**63, size=missing.sum())
    return hashes


ROWS = (Join("polars.DataFrame.join", _join, _hashes, operator.getitem),)
