"""Choosing among the items of a huge container, and scaling up what was found."""

import sys
from collections.abc import Callable, Iterator
from itertools import compress, islice, repeat
from operator import gt, is_, is_not
from random import Random
from typing import Any

from nbmem.holders.contents import Items
from nbmem.holders.graph import Graph, Node
from nbmem.holders.passive import library_class
from nbmem.units import KIB

CHUNK = 8192
_LARGE = 64 * KIB
_OWN_REFERENCES = 2  # a node's, and the argument of `getrefcount`
_SHARED_BY_ALL = 3  # an object that this many sampled items lead to would be found by any sample


def draw(items: Items, size: int, random: Random) -> Iterator[tuple[int, object]]:
    """One item, with its position, from each of `size` equal stretches."""
    values, passed, stretch = items.values(), 0, items.length / size
    for index in range(size):
        position = max(passed, int((index + random.random()) * stretch))
        for value in islice(values, position - passed, position - passed + 1):
            yield position, value
        passed = position + 1


def oddities(chunk: list[Any], usual: list[type], typical_size: int) -> Iterator[int]:
    """The indexes of items that a sample does not speak for: those of another type, or far larger.

    Every pass over the chunk runs in C, which is what makes a million items affordable.
    """
    types = list(map(type, chunk))
    others: Any = range(len(chunk))
    for cls in usual:
        if (sizeof := _quick_size(cls)) is not None:
            same = list(map(is_, types, repeat(cls)))
            sizes, large = list(map(sizeof, compress(chunk, same))), max(_LARGE, 16 * typical_size)
            if sizes and max(sizes) > large:
                yield from compress(compress(others, same), map(gt, sizes, repeat(large)))
            if len(sizes) == len(chunk):
                return
        different = list(map(is_not, types, repeat(cls)))
        if not any(different):
            return
        chunk, types, others = (list(compress(each, different)) for each in (chunk, types, others))
    yield from others


def _quick_size(cls: type) -> Callable[[Any], int] | None:
    """A measure of an instance that runs in C, for the classes whose instances can be large."""
    if any(cls is sized for sized in (str, bytes, bytearray, list, tuple, dict, set)):
        return len
    if cls is library_class("numpy", "ndarray"):
        return vars(cls)["nbytes"].__get__  # type: ignore[no-any-return]
    if cls is library_class("torch", "Tensor"):
        return _tensor_size
    return None


def _tensor_size(tensor: Any) -> int:
    with sys.modules["torch"]._C.DisableTorchFunction():
        return int(tensor.numel() * tensor.element_size())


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
    for sample in graph.sampled():
        for member in sample.members - certain:
            references.setdefault(member, []).append((sample.node, sample.fraction))
    # For each node, the sampled item whose luck it shares.
    draws: dict[Node, Node] = {}
    for node in graph.nodes.values():
        if node in references:
            _weigh(node, references.pop(node), certain, draws)


def _found_for_certain(graph: Graph) -> set[Node]:
    found, stack = set(graph.starts), list(graph.starts)
    while stack:
        node = stack.pop()
        for child in node.children + node.cast:
            if child not in found:
                found.add(child)
                stack.append(child)
    return found


def _weigh(node: Node, references: list[tuple[Node, float]], certain: set[Node], draws: dict[Node, Node]) -> None:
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
    users = node.span.users if node.span else sys.getrefcount(node.value) - _OWN_REFERENCES
    missed = (1 - min(chances)) ** max(0, users - len(references))
    for chance in chances:
        missed *= 1 - chance
    node.chance = max(1 - missed, *chances)
