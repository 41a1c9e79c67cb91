"""The objects that lie a few keys or attributes away from some names."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from nbmem.holders.passive import instance_dict, is_a
from nbmem.holders.paths import attribute_text, subscript_text

_CLOSED = ("types.ModuleType", "types.FunctionType", type, str, bytes, int, float)


def nearby(
    roots: Iterable[tuple[str, object]], *, depth: int = 3, width: int = 64, most: int = 3000
) -> Iterator[tuple[str, object]]:
    """Each object once, with the expression that leads to it, nearest first. None of the user's code runs."""
    queue = deque((path, value, 0) for path, value in roots)
    seen: set[int] = set()
    while queue and len(seen) < most:
        path, value, level = queue.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield path, value
        if level < depth and len(queue) < most and not is_a(value, *_CLOSED):
            queue.extend((path + step, child, level + 1) for step, child in islice(_children(value), width) if step)


def _children(holder: Any) -> Iterator[tuple[str | None, object]]:
    if is_a(holder, dict):
        return ((subscript_text(holder, key), value) for key, value in dict.items(holder))
    for sequence in (list, tuple):
        if is_a(holder, sequence):
            items = enumerate(vars(sequence)["__iter__"](holder))
            return ((subscript_text(holder, index), value) for index, value in items)
    return ((attribute_text(name), value) for name, value in instance_dict(holder).items() if type(name) is str)
