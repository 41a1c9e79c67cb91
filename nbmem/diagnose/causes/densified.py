"""Sparse or categorical data is made dense, and nearly all of the result is zeros.

**Evidence.** The failed request is the dense form of a sparse matrix (`toarray`, `todense`, `to_dense`, scikit-learn's
`OneHotEncoder`), one column for each distinct value (`get_dummies`, `one_hot`, `to_categorical`,
`np.eye(k)[labels]`), or a pivot table that is mostly empty (`pivot`, `pivot_table`, `unstack`, `crosstab`).

**Fix.** Keeps the data sparse: `sparse=True`, `sparse_output=True`, or no `toarray`. It is offered only when all that
the rest of the cell does with the result is known to work on sparse data. Later cells get sparse data too.
"""

import math

from nbmem.diagnose.facts.arrays.dense import BYTES_PER_ENTRY, Densified
from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, format_dimensions

_STAY_SPARSE = Advice("Keep it sparse, which most of scikit-learn accepts, or make one block of rows dense at a time.")
_KEEP_LABELS = Advice(
    "Keep the integer labels: `cross_entropy`, `sparse_categorical_crossentropy` and embeddings take them as they "
    "are. Or encode one batch at a time."
)
_STAY_LONG = Advice(
    "Keep the table in its long form, or build a sparse matrix from the codes of its two keys.",
    "scipy.sparse.csr_array((values, (pd.factorize(row_keys)[0], pd.factorize(column_keys)[0])))",
)


def judge(facts: Facts) -> Finding | None:
    if (dense := facts.densified) is None:
        return None
    summary, advice = _explain(dense)
    return Finding("densified", summary, (dense.name,), advice=(advice,), bytes=dense.bytes)


def _explain(dense: Densified) -> tuple[str, Advice]:
    maker, name, size, sparse = (
        f"`{dense.maker}`",
        f"`{dense.name}`",
        format_bytes(dense.bytes),
        format_bytes(dense.sparse),
    )
    cells = f"{format_dimensions(dense.shape)} cells"
    match dense.how:
        case "dummies":
            makes = f"`get_dummies` makes {cells}: {size}, with one cell set in each row"
            advice = f"Pass `sparse=True` if what follows takes sparse data; or group the rare values of {name}."
            return f"{name} has {dense.shape[1]:,} distinct values, so {makes}.", Advice(advice)
        case "pivot":
            values = dense.sparse // BYTES_PER_ENTRY
            return f"{maker} spreads {values:,} values over {cells}, most of them empty: about {size}.", _STAY_LONG
        case "matrix":
            return f"{name} takes {sparse} while sparse, and {maker} stores all {cells}: {size}.", _STAY_SPARSE
        case "matrix-in-library":
            return f"{name} makes a sparse matrix of {sparse} dense, with all {cells}: {size}.", _STAY_SPARSE
        case "identity":
            return f"To encode {name}, {maker} first makes {cells} with one set in each row: {size}.", _KEEP_LABELS
    labels = math.prod(dense.shape)
    row = f"a row of {format_bytes(dense.bytes // labels)} with one cell set"
    return f"{maker} gives each of the {labels:,} values of {name} {row}: {size}.", _KEEP_LABELS
