"""Text went into a numpy array, where every element takes the width of the longest.

**Evidence.** The failed array has a dtype such as `<U5000`, and either one long text sets that width, or the texts are
digits that were never parsed. Nested lists of digits count too when TensorFlow's `Session.run` fails to convert them.

**Fix.** For text, `dtype=object`, which stores references to the strings that exist already. For digits, advice only:
convert them to numbers where they are read.
"""

from nbmem.diagnose.facts.arrays.texts import Texts
from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, format_dimensions

_POINTER, _CHARACTER, _FLOAT32 = 8, 4, 4
_PARSE = "Convert the digits where they are read, with `int(…)` or `float(…)`, or give a numeric dtype."


def judge(facts: Facts) -> Finding | None:
    if (texts := facts.texts) is None:
        return None
    as_text = texts.elements * texts.longest * _CHARACTER
    if not facts.requested:
        return _too_wide(facts, texts, as_text) if 2 * as_text >= facts.room else None
    each, is_stated = facts.requested // texts.elements, facts.failure.dtype is not None
    if texts.are_digits and (texts.placeholder or is_stated or each >= _CHARACTER * texts.longest + 16):
        return _unparsed(facts, texts, facts.requested)
    is_the_request = is_stated or facts.is_request(as_text)
    return _too_wide(facts, texts, facts.requested) if is_the_request and each > 2 * _POINTER else None


def _unparsed(facts: Facts, texts: Texts, size: int) -> Finding:
    shape, as_numbers = format_dimensions(texts.shape), _FLOAT32 * texts.elements
    start = f"`{texts.name}` holds digits that were never parsed, such as `{texts.example!r}`"
    if texts.placeholder:
        summary = (
            f"{start}, in nested lists. `Session.run` converts all {shape} of them at once "
            f"for `{texts.placeholder}`: {format_bytes(size)}."
        )
        advice = [Advice(_PARSE), Advice("Keep them in an array of a small dtype, and feed one batch of it at a time.")]
    else:
        summary = (
            f"{start}{', mixed with numbers' * texts.with_numbers}, so numpy stores {shape} strings of "
            f"{size // texts.elements} bytes each: {format_bytes(size)}. "
            f"As float32 they take {format_bytes(as_numbers)}."
        )
        advice = [Advice(_PARSE, f"np.asarray({texts.name}, dtype=np.float32)")]
    return Finding(
        "string-array",
        summary,
        culprits=(texts.name,),
        advice=tuple(advice),
        bytes=size + texts.elements * _POINTER,  # the lists of digits are part of the cost
        explains_size=size > as_numbers and not texts.placeholder and not facts.is_last_straw(size),
    )


def _too_wide(facts: Facts, texts: Texts, size: int) -> Finding:
    dtype = facts.failure.dtype or f"<U{texts.longest}"
    width = int(dtype[2:])
    which = f"item {texts.position:,}" if texts.position is not None and texts.longest == width else "the widest"
    return Finding(
        "string-array",
        f"numpy gives each of the {texts.elements:,} texts in `{texts.name}` the width of {which}, {width:,} "
        f"characters, while their median is about {texts.median:,}. As `{dtype}` that is {format_bytes(size)}.",
        culprits=(texts.name,),
        advice=(Advice("Keep the texts in a list, or in an array with `dtype=object`."),),
        bytes=size,
        explains_size=width >= 4 * texts.median and not facts.is_last_straw(size),
    )
