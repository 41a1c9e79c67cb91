"""An array is made in float64, written or implied, where float32 would fit.

**Evidence.** The failed request is float64, it is a large share of the memory, and half of it fits in what is free,
with room for the temporaries of the same statement. Where freeing idle memory would do, that is offered first.
An array of zeros takes memory only as it is written, so it also counts when the guard stops the loop that fills it.

**Fix.** Gives the constructor or the cast `float32`, and does arithmetic that widens integers, such as `pixels / 255`,
in float32. Values keep about 7 digits instead of 16. Where the inputs are float64 already, it is advice only.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, format_dimensions


def judge(facts: Facts) -> Finding | None:
    if (floats := facts.floats) is None:
        return None
    verb, cost = ("made", ", which come to {} as they are filled") if floats.being_filled else ("makes", ": {}")
    values = f"{f'`{floats.name}` as ' if floats.name else ''}{format_dimensions(floats.shape)} float64 values"
    advice = "Ask for float32 where the values are made; converting them afterwards needs room for both."
    if floats.inputs:
        advice = (
            f"`{floats.inputs[0]}` is float64 itself. Make it float32 where it is created, and what follows is too."
        )
    return Finding(
        "wide-floats",
        f"`{floats.maker}` {verb} {values}{cost.format(format_bytes(floats.bytes))}. "
        f"As float32 they take {format_bytes(floats.bytes // 2)}, which fits.",
        culprits=(*filter(None, [floats.name]), *floats.inputs, floats.maker),
        advice=(Advice(advice),),
        bytes=floats.bytes,
    )
