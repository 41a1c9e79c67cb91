"""A column of shape `(N, 1)` met a vector of shape `(N,)`, and they broadcast to N × N.

**Evidence.** The operands of an operator or a loss function differ only by an axis of length 1, and the shape that they
broadcast to is the size of the failed request. The operation may be a few assignments before the one that failed. An
operand with no name, such as `model(x)`, has its shape deduced from the request. An axis added on the spot, as in
`a[:, None] - b`, is taken as meant, except inside a loss function.

**Fix.** Squeezes the column, or turns the vector into a column where the code that follows needs one, wherever the two
meet. The result changes, since the broadcast one was wrong. A smaller batch would only hide the mistake.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, format_dimensions, format_shape


def judge(facts: Facts) -> Finding | None:
    if (found := facts.mismatch) is None:
        return None
    sides = (f"`{name}` is {format_shape(shape)}" for name, shape in zip(found.names, found.shapes, strict=True))
    return Finding(
        "accidental-broadcast",
        f"{' and '.join(sides)}, so they broadcast to {format_dimensions(found.shape)}: {format_bytes(found.bytes)}. "
        "Each row meets every other row, so the result would be wrong even if it fitted.",
        culprits=found.names,
        advice=(
            Advice(f"Make both {format_shape(min(found.shapes, key=len))} where they meet, and run from there again."),
        ),
        bytes=found.bytes,
        explains_size=not facts.is_last_straw(found.bytes),
    )
