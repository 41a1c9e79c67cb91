"""One very long item sets the length to which all the others are padded.

**Evidence.** A list or column holds sequences, a few of which are many times longer than the rest, and the failed
request is the number of items times the longest length. A batch that has this length, and fails further on in a model,
counts too.

**Fix.** Advice only: the card names the item, and a length that keeps nearly all the others whole. Truncate to that,
drop the item, or pad batches of similar length.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, format_dimensions, plural


def judge(facts: Facts) -> Finding | None:
    if (ragged := facts.ragged) is None:
        return None
    shape, size, is_the_request = ragged.padded
    name, cutoff = ragged.name, ragged.cutoff
    outcome = "Padding them all to that makes" if is_the_request else "A batch padded to that is"
    cost = ":" if is_the_request else ", and the step on it asked for"
    return Finding(
        "padding-outlier",
        f"Item {ragged.position:,} of `{name}` is {ragged.longest:,} long, while the median of its {ragged.items:,} "
        f"items is {ragged.median:,}. {outcome} {format_dimensions(shape)}{cost} {format_bytes(size)}.",
        culprits=(name,),
        advice=(
            Advice(
                f"Truncate to {cutoff:,} before padding, which cuts {plural(ragged.outliers, 'item')} and needs about "
                f"{format_bytes(size * cutoff // ragged.longest)}.",
                f"[item[:{cutoff}] for item in {name}]",
            ),
            Advice("Or sort by length and pad each batch by itself, so that a long item costs only its own batch."),
        ),
        bytes=size,
        explains_size=is_the_request and not facts.is_last_straw(size),
    )
