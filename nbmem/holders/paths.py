"""The expressions that lead from a root to what it holds."""

import keyword
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from nbmem.holders.passive import class_attribute, is_a, is_plain_key

# How an object is reached from the one that holds it: by an attribute, by its position among the items, or
# in a way that no expression can write.
Step = str | int | None

_LONGEST_KEY = 80


def attribute_text(name: str) -> str | None:
    if name.isdecimal():  # a layer of a Sequential
        return f"[{name}]"
    return f".{name}" if name.isidentifier() and not keyword.iskeyword(name) else None


def keys_of(container: Any) -> Iterator[Any]:
    """The subscripts of a container's items, in their order."""
    return iter(dict.keys(container)) if is_a(container, dict) else count()


def subscript_text(container: object, key: object) -> str | None:
    if not is_plain_key(key) or (type(key) is int and key.bit_length() > 64):
        return None
    fields = class_attribute(type(container), "_fields")
    if type(key) is int and is_a(container, tuple) and type(fields) is tuple and key < len(fields):
        return f".{fields[key]}" if type(fields[key]) is str else None
    if (type(key) is str or type(key) is bytes) and len(key) > _LONGEST_KEY:
        return None
    return f"[{key!r}]"


def step_text(holder: object, step: Step) -> str | None:
    """`.weight`, `['a']` or `[3]`; None if the step cannot be written."""
    if step is None:
        return None
    if isinstance(step, str):
        return attribute_text(step)
    if not is_a(holder, dict):
        return subscript_text(holder, step)
    return next((subscript_text(holder, key) for key in islice(keys_of(holder), step, None)), None)
