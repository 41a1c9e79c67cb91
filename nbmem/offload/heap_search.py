"""A search of the whole process for arrays and tensors, wherever they are kept."""

import gc
import time
from collections.abc import Iterator, Sequence
from itertools import compress, filterfalse, islice
from typing import Any

from nbmem.holders.passive import library_class

_CHUNK = 2048
_LONG = 20_000  # items; a longer container is read in pieces, since there may be no memory for a copy
_SIZED = frozenset(map(id, (list, tuple, dict, set)))
_MAY_BE_UNTRACKED = frozenset(map(id, (tuple, dict)))


def held_instances(classes: Sequence[str], stores: Sequence[object], deadline: float) -> list[Any] | None:
    """The instances that a Python object refers to, or None if time or memory ran out.

    What only compiled code refers to is left out on purpose: that code may hold the address of the data too.
    """
    wanted, found = _with_subclasses(classes), {}
    try:
        pending = gc.get_objects()
        pending += stores  # `gc.freeze()` may have hidden the namespace
        while pending:
            holders = pending[-_CHUNK:]
            del pending[-_CHUNK:]
            for held in _referents(holders):
                types = list(map(id, map(type, held)))
                found.update({id(one): one for one in compress(held, map(wanted.__contains__, types))})
                # The collector ignores a dict or tuple that holds nothing but arrays.
                pending += filterfalse(gc.is_tracked, compress(held, map(_MAY_BE_UNTRACKED.__contains__, types)))
                if time.thread_time() > deadline:
                    return None
    except (MemoryError, RuntimeError):  # the latter when another thread changes a container
        return None
    return list(found.values())


def _referents(holders: list[Any]) -> Iterator[list[Any]]:
    sized = compress(holders, map(_SIZED.__contains__, map(id, map(type, holders))))
    long = {id(container): container for container in sized if len(container) > _LONG}
    yield gc.get_referents(*([holder for holder in holders if id(holder) not in long] if long else holders))
    for container in long.values():
        items = iter(container.values() if type(container) is dict else container)
        while piece := list(islice(items, _LONG)):
            yield piece


def _with_subclasses(names: Sequence[str]) -> set[int]:
    classes = [cls for name in names if (cls := library_class(*name.rsplit(".", 1))) is not None]
    for cls in classes:
        classes += type.__subclasses__(cls)
    return set(map(id, classes))
