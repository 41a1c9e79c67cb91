"""Follows the rows of a batch through torch's operators, to tell what can be put together from pieces.

Numbers alone cannot tell: where rows have much the same loss, as in a new model, the root of their mean is within
rounding of the mean of their roots.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

BRANCH = "branch"  # the user's code has read a truth value from a tensor

_ADDING = frozenset({"add", "sub", "rsub", "stack", "cat"})
_LINEAR = _ADDING | {"neg", "sum", "mean", "clone", "copy", "_to_copy"}


class Kind(IntEnum):
    FIXED = 0
    WEIGHTS = 1  # made from parameters alone, as a penalty is
    ROWS = 2
    TOTAL = 3  # reduced over the rows, and since then only scaled and added to others
    OFFSET = 4  # a total plus a penalty, which a sum of pieces would count once for each
    TANGLED = 5


class OpInput(NamedTuple):
    maker: int | None  # the number of the operation that made it
    elements: int
    is_weight: bool


class Operation(NamedTuple):
    name: str
    operands: tuple[OpInput, ...]
    elements: int


def kinds(few: Sequence[Operation], more: Sequence[Operation], rows: tuple[int, int]) -> list[Kind] | None:
    """What each operation makes, from passes over two numbers of rows. None if they ran different operators."""
    if [(one.name, len(one.operands)) for one in few] != [(one.name, len(one.operands)) for one in more]:
        return None
    found: list[Kind] = []
    for one, other in zip(few, more, strict=True):
        pairs = list(zip(one.operands, other.operands, strict=True))
        given = [_of_operand(first, second, found) for first, second in pairs]
        kind = _of_result(one.name, given, grows=one.elements != other.elements)
        sizes = ((first.elements, second.elements) for first, second in pairs if first.elements != second.elements)
        # A mean over packed or selected items gives some rows more weight than others.
        ragged = kind is Kind.TOTAL and one.name != "sum" and any(a * rows[1] != b * rows[0] for a, b in sizes)
        found.append(Kind.TANGLED if ragged else kind)
        if one.name == BRANCH and kind >= Kind.TOTAL:  # other rows than these few may take the other branch
            return found + [Kind.TANGLED] * (len(few) - len(found))
    return found


def _of_operand(first: OpInput, second: OpInput, found: list[Kind]) -> Kind:
    kind = found[first.maker] if first.maker is not None else Kind.WEIGHTS if first.is_weight else Kind.FIXED
    return max(kind, Kind.ROWS) if first.elements != second.elements else kind


def _of_result(name: str, given: list[Kind], *, grows: bool) -> Kind:
    if name.startswith("new_") or name.endswith("_like"):
        given = []  # only the shape or the type is taken
    highest = max(given, default=Kind.FIXED)
    if highest <= Kind.ROWS:
        return Kind.ROWS if grows else Kind.TOTAL if highest is Kind.ROWS else highest
    totals = [kind >= Kind.TOTAL for kind in given]
    scales = sum(totals) == 1 and (name == "mul" or (name == "div" and totals[0]))
    if grows or not (scales or name in _LINEAR):
        return Kind.TANGLED
    return max(highest, Kind.OFFSET) if name in _ADDING and Kind.WEIGHTS in given else highest
