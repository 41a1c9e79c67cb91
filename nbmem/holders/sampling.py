"""Choosing among the items of a huge container, and scaling up what was found."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, islice, repeat
from operator import gt, is_, not_
from random import Random
from typing import Any

from nbmem.holders.adapters.torch import dense_size
from nbmem.holders.atoms import are_all
from nbmem.holders.contents import Items
from nbmem.holders.graph import Graph, Node
from nbmem.holders.passive import library_class
from nbmem.units import KIB

_LARGE = 64 * KIB
_OWN_REFERENCES = 2  # a node's, and the argument of `getrefcount`
_ALL_BUT_CERTAIN = 0.999
_SHARED_BY_ALL = 3  # an object that this many sampled items lead to would be found by any sample


def draw(items: Items, size: int, random: Random) -> list[tuple[int, object]]:
    """The first item, one from each of `size` equal stretches, and the last; each with its position."""
    stretch = items.length / size
    positions = {0, items.length - 1, *(int((index + random.random()) * stretch) for index in range(size))}
    values, passed, drawn = items.values(), 0, []
    with suppress(RuntimeError):  # another thread changed the container
        for position in sorted(positions):
            drawn += [(position, value) for value in islice(values, position - passed, position - passed + 1)]
            passed = position + 1
    return drawn


def usual_types(values: list[object]) -> list[type]:
    """The types that were drawn more than once. A single draw says nothing of how many there are."""
    classes = {id(type(value)): type(value) for value in values}
    return [classes[key] for key, times in Counter(map(id, map(type, values))).most_common() if times > 1]


def oddities(chunk: list[Any], usual: list[type], typical_size: int) -> Iterator[int]:
    """The indexes of items that a sample does not speak for: those of another type, or far larger.

    Every pass over the chunk runs in C, which is what makes a million items affordable.
    """
    large = max(_LARGE, 16 * typical_size)
    if len(usual) == 1 and _is_uniform(chunk, usual[0], large):
        return
    indexes: Sequence[int] = range(len(chunk))
    for cls in usual:
        same = list(map(is_, map(type, chunk), repeat(cls)))
        if (sizeof := _quick_size(cls)) is not None:
            yield from compress(compress(indexes, same), map(gt, map(sizeof, compress(chunk, same)), repeat(large)))
        different = list(map(not_, same))
        chunk, indexes = list(compress(chunk, different)), list(compress(indexes, different))
    yield from indexes


def _is_uniform(chunk: list[Any], cls: type, large: int) -> bool:
    sizeof = _quick_size(cls)
    if sizeof is None:
        return are_all(chunk, cls)
    try:
        return max(map(sizeof, chunk), default=0) <= large
    except TypeError:
        return False


def _quick_size(cls: type) -> Callable[[Any], int] | None:
    """For classes whose instances can be large, a measure that is quick and raises TypeError for other objects."""
    if any(cls is sized for sized in (str, bytes, bytearray, list, dict, set)):
        return vars(cls).get("__sizeof__") or vars(cls)["__len__"]  # type: ignore[no-any-return]
    if cls is library_class("numpy", "ndarray"):
        return vars(cls)["nbytes"].__get__  # type: ignore[no-any-return]
    return dense_size if cls is library_class("torch", "Tensor") else None


def weigh(graph: Graph) -> None:
    """Set each node's chance of having been found. Dividing by it gives an unbiased total (Horvitz–Thompson).

    An object with many references had as many chances, so a million references to one array count it once.
    """
    if not graph.samples:
        return
    certain = _found_for_certain(graph)
    references: dict[Node, list[tuple[Node, float]]] = {}
    for node in graph.nodes.values():
        for child in node.children + node.cast:
            if child not in certain:
                references.setdefault(child, []).append((node, 1.0))
    counted: set[Node] = set()  # their other references are ones that no sample could have followed
    for sample in graph.sampled():
        members = sample.members - certain
        # Items that lead to one another are found far more often than they are drawn.
        linked = sum(member.parent not in graph.samples for member in members)
        fraction = min(sample.fraction + linked / sample.length, _ALL_BUT_CERTAIN)
        if sample.distinct and not linked:
            counted |= members
        for member in members:
            references.setdefault(member, []).append((sample.node, fraction))
    # For each node, the sampled item whose luck it shares.
    draws: dict[Node, Node] = {}
    for node in graph.nodes.values():
        if node in references:
            seen = references.pop(node)
            _weigh(node, seen, 0 if node in counted else max(0, _users(node) - len(seen)), certain, draws)


def _users(node: Node) -> int:
    return node.span.users if node.span else sys.getrefcount(node.value) - _OWN_REFERENCES


def _found_for_certain(graph: Graph) -> set[Node]:
    found, stack = set(graph.starts), list(graph.starts)
    while stack:
        node = stack.pop()
        for child in node.children + node.cast:
            if child not in found:
                found.add(child)
                stack.append(child)
    return found


def _weigh(
    node: Node, references: list[tuple[Node, float]], unseen: int, certain: set[Node], draws: dict[Node, Node]
) -> None:
    direct, through = [], {}
    for holder, fraction in references:
        if fraction < 1 and (holder in certain or holder in draws):
            direct.append(holder.chance * fraction)
        elif holder in draws:
            through[draws[holder]] = holder.chance
    chances = [*direct, *through.values()]
    draws[node] = node if direct or not through else next(iter(through))
    if not chances or len(through) >= _SHARED_BY_ALL:
        return
    missed = (1 - min(chances)) ** unseen
    for chance in chances:
        missed *= 1 - chance
    node.chance = max(1 - missed, *chances)
