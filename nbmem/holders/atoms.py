"""Numbers and short strings, which are too many and too small to follow one by one.

Whoever holds one is charged its size divided by its references, so that all its holders together count it once.
"""

import sys
from collections import OrderedDict
from collections.abc import Sequence
from itertools import repeat
from operator import is_, truediv
from typing import Any

from nbmem.holders.passive import class_attribute

_SMALL = 512  # bytes
_MEASURED = 16  # items of a run, whose references stand for all
_OWN_REFERENCES = 2  # the list's that is being measured, and the argument of `getrefcount`
_ATOMS = frozenset(map(id, (int, float, complex, bool, str, bytes, type(None))))
_EMPTIABLE = frozenset(map(id, (list, tuple, dict, set, OrderedDict)))


def is_atom(value: object) -> bool:
    return id(type(value)) in _ATOMS


def are_all(items: list[Any], cls: type) -> bool:
    """Whether the items are of exactly this class. Runs in C, and compares classes without their metaclass."""
    return all(map(is_, map(type, items), repeat(cls)))


def is_trifle(value: object) -> bool:
    """A small atom, or an empty container."""
    cls = id(type(value))
    return (cls in _ATOMS or (cls in _EMPTIABLE and not value)) and sys.getsizeof(value) <= _SMALL


def share_of(trifles: Sequence[object], copies: int = 0) -> int:
    """The holder's share of them. `copies` is how many more lists of ours refer to each."""
    holders = [max(1, count - _OWN_REFERENCES - copies) for count in map(sys.getrefcount, trifles)]
    return round(sum(map(truediv, map(sys.getsizeof, trifles), holders)))


def share_of_run(items: list[Any]) -> int | None:
    """The holder's share of items that are all small atoms of one type; None if they are not."""
    if not items or not is_atom(items[0]) or not are_all(items, cls := type(items[0])):
        return None
    if cls is not float and max(map(class_attribute(cls, "__sizeof__"), items)) > _SMALL:
        return None
    measured = items[:: 1 + len(items) // _MEASURED]
    return share_of(measured, copies=1) * len(items) // len(measured)
