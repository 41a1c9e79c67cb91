"""A table that the cell uses stores its columns in far more memory than they need.

**Evidence.** Columns of repeated texts, or of numbers that a narrower type holds exactly, could be stored in so much
less memory that the cell would fit. Texts are judged from a sample of each column.

**Fix.** Advice: the columns, and the type for each. Narrow integers can overflow in later arithmetic.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.shortage import NOTABLE
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, listed

_MOST_COLUMNS = 8


def judge(facts: Facts) -> Finding | None:
    if (table := facts.table) is None or table.saving < max(NOTABLE, table.bytes // 2):
        return None
    first, columns = table.columns[0], table.columns[:_MOST_COLUMNS]
    texts = f" `{first.name}` has only about {first.distinct:,} different values." if first.distinct else ""
    names = listed([column.name for column in table.columns])
    types = {column.name: column.dtype for column in columns}
    # Work on the table shrinks with it.
    work = min(facts.work, 2 * table.bytes) * table.saving // table.bytes if table.is_input else 0
    return Finding(
        "wide-columns",
        f"`{table.name}` takes {format_bytes(table.bytes)}, and would take about "
        f"{format_bytes(table.bytes - table.saving)} with other types for {names}.{texts}",
        culprits=(table.name, *(column.name for column in columns)),
        advice=(
            Advice(
                "Give the columns these types, best where the table is read or built."
                + " Narrow integers can overflow in later arithmetic." * any(not one.distinct for one in columns),
                f"{table.name} = {table.name}.astype({types!r})",
            ),
        ),
        bytes=table.saving + work,
    )
