"""The walk from the roots, within a budget of time and memory."""

import sys
import time
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from random import Random

from nbmem.errors import log
from nbmem.holders.atoms import is_atom, is_trifle, share_of, share_of_run
from nbmem.holders.catalog import Catalog
from nbmem.holders.contents import Content, Items, Link, Role, Span
from nbmem.holders.graph import Graph, Node, Root, Sampled
from nbmem.holders.passive import class_name
from nbmem.holders.paths import Step
from nbmem.holders.sampling import draw, oddities, usual_types

_TURN = 32  # objects that one root opens before the next has its turn
_NEVER_SAMPLED = 64  # items
_LONGEST_RUN = 4096  # small atoms that are measured together rather than followed
_SMALLEST_SAMPLE, _SAMPLE_OF_ATOMS, _LARGEST_SAMPLE = 8, 256, 1024
_SAMPLES_PER_LEVEL = 4096
_PROBED = 256  # objects under one item, to tell what following it costs
_CHUNK = 8192  # items of one turn of a sweep
_MOST_ODDITIES = 256  # of one container
_SOLE_REFERENCES = 3  # to an object with one holder: that holder's, its node's and the argument of `getrefcount`


class Walk:
    def __init__(self, graph: Graph, seconds: float, most_nodes: int) -> None:
        self._graph, self._nodes = graph, graph.nodes
        self._most_nodes = most_nodes
        # CPU time, so that a busy machine gets the same answer as an idle one.
        self._deadline = time.thread_time() + seconds
        self._catalog = Catalog()
        self._random = Random(0)
        self._shared_types: set[int] = set()
        self._unswept: deque[Iterator[bool]] = deque()

    def run(self, roots: Sequence[Root]) -> None:
        try:
            self._explore(self._start(roots))
            self._sweep_all()
        finally:
            self._unswept.clear()  # they hold the user's containers, and are in a cycle with this walk

    def _start(self, roots: Sequence[Root]) -> list[list[Node]]:
        frontiers: list[list[Node]] = []
        for bit, root in enumerate(roots):
            frontiers.append([])
            start = self._find(root.value, None, None, frontiers[-1])
            start.reach |= 1 << bit
            start.roles |= Role.PLAIN
            self._graph.starts.append(start)
        return frontiers

    def _sweep_all(self) -> None:
        """Looking through every item is the slow part, so it gets what time is left."""
        if self._unswept:
            shared = (node for node in self._nodes.values() if sys.getrefcount(node.value) > _SOLE_REFERENCES)
            self._shared_types = {id(type(node.value)) for node in shared}
        while self._unswept and time.thread_time() < self._deadline:
            sweep = self._unswept.popleft()
            try:
                if next(sweep, False):
                    self._unswept.append(sweep)
            except RuntimeError:  # another thread changed the container
                self._graph.unswept = True
        self._graph.unswept |= bool(self._unswept)

    def _has_budget(self) -> bool:
        return len(self._nodes) < self._most_nodes and time.thread_time() < self._deadline

    def _explore(self, frontiers: list[list[Node]]) -> None:
        """Search breadth first from each frontier in turns, so that no root starves the others."""
        searches = deque((deque(level), list[Node](), len(level)) for level in frontiers if level)
        while searches:
            level, following, width = searches.popleft()
            for _ in range(_TURN):
                self._open(level.popleft(), following, width)
                if not level:
                    level, following, width = deque(following), [], len(following)
                if not level or len(self._nodes) >= self._most_nodes:
                    break
            if level and self._has_budget():
                searches.append((level, following, width))
            else:
                self._graph.unfinished += [*level, *following]

    def _find(self, value: object, parent: Node | None, step: Step, frontier: list[Node]) -> Node:
        node = self._nodes.get(id(value))
        if node is None:
            node = self._nodes[id(value)] = Node(value, self._catalog[value].size(value), parent, step)
            if not is_atom(value) or type(value) is bytes:
                frontier.append(node)
        return node

    def _find_span(self, span: Span, parent: Node) -> Node:
        key: Hashable = (span.place, span.address, span.size) if span.address else span.identity or object()
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(span, span.size, parent)
        return node

    def _open(self, node: Node, frontier: list[Node], width: int) -> None:
        children: list[Node] = []
        cast: list[Node] = []
        trifles: list[object] = []
        try:
            for content in self._catalog[node.value].skim(node.value):
                if isinstance(content, Items):
                    children += self._open_items(node, content, trifles, frontier, width)
                elif isinstance(content, Link) and is_trifle(content.value):
                    trifles.append(content.value)
                else:
                    child = self._follow(content, node, frontier)
                    child.roles |= content.role or 0
                    (cast if content.role else children).append(child)
                    if len(self._nodes) > self._most_nodes + _LARGEST_SAMPLE:
                        self._graph.unfinished.append(node)
                        break
        except MemoryError:
            raise
        except Exception:
            self._note_unreadable(node)
        node.children, node.cast = tuple(children), tuple(cast)
        if trifles:
            node.size += share_of(trifles)

    def _follow(self, content: Link | Span, holder: Node, frontier: list[Node]) -> Node:
        if isinstance(content, Link):
            return self._find(content.value, holder, content.attribute, frontier)
        return self._find_span(content, holder)

    def _note_unreadable(self, node: Node) -> None:
        name = class_name(type(node.value))
        if name not in self._graph.unreadable:
            self._graph.unreadable.add(name)
            # No traceback: a handler that keeps its records would keep the user's objects with it.
            log.debug("could not read a %s: %s", name, repr(sys.exc_info()[1]))

    def _open_items(
        self, node: Node, items: Items, trifles: list[object], frontier: list[Node], width: int
    ) -> list[Node]:
        # One call in C takes the snapshot, so no other thread can change the container under it.
        snapshot = list(islice(items.values(), _LONGEST_RUN if items.length <= _LONGEST_RUN else _SMALLEST_SAMPLE))
        if _SMALLEST_SAMPLE < items.length <= _LONGEST_RUN and (share := share_of_run(snapshot)) is not None:
            node.size += share
            return []
        if (size := self._sample_size(items, snapshot, width)) < items.length:
            return self._sample(node, items, size, frontier)
        children = []
        for position, value in enumerate(snapshot):
            if is_trifle(value):
                trifles.append(value)
            else:
                children.append(self._find(value, node, position if items.subscripted else None, frontier))
        return children

    def _sample_size(self, items: Items, first: list[object], width: int) -> int:
        """Fewer items are followed when each is a large web, among many siblings, and as the graph fills up."""
        if items.length <= _NEVER_SAMPLED or not first:
            return items.length
        room, most = self._most_nodes - len(self._nodes), _SAMPLES_PER_LEVEL // width
        if all(map(is_atom, first[:_SMALLEST_SAMPLE])):
            most = min(most, _SAMPLE_OF_ATOMS, room // 128)
        elif most > _SMALLEST_SAMPLE:
            most = min(most, _LARGEST_SAMPLE, room // (4 * self._cost(first[0])))
        return max(_SMALLEST_SAMPLE, most)

    def _cost(self, value: object) -> int:
        """About how many nodes the object would add."""
        found, seen = [value], {id(value)}
        with suppress(Exception):  # met again, and noted, if the object is opened
            for each in found:
                for content in islice(self._catalog[each].skim(each), _PROBED):
                    for held in _first_held(content):
                        if id(held) not in seen and id(held) not in self._nodes and not is_trifle(held):
                            seen.add(id(held))
                            found.append(held)
                if len(found) >= _PROBED:
                    break
        return len(found)

    def _sample(self, node: Node, items: Items, size: int, frontier: list[Node]) -> list[Node]:
        """Follow a sample. Returns the first and last items, which stand for themselves alone.

        Where each item builds on the one before, as running sums do, an end leads to all that they hold.
        """
        drawn = [
            self._find(value, node, position if items.subscripted else None, frontier)
            for position, value in draw(items, size, self._random)
        ]
        sample = Sampled(node, items.length, max(1, len(drawn) - 2) / (items.length - 2), set(drawn))
        self._graph.samples.setdefault(node, []).append(sample)
        self._unswept.append(self._sweep(sample, items, usual_types([each.value for each in drawn[1:-1]])))
        return drawn[:1] + drawn[-1:]

    def _sweep(self, sample: Sampled, items: Items, usual: list[type]) -> Iterator[bool]:
        """Go through all the items, a chunk at a turn, for the odd ones and for those that others hold too."""
        typical, values, odd, occurrences = _typical_size(sample.members), items.values(), 0, 0
        shared = not self._shared_types.isdisjoint(map(id, usual))
        for start in range(0, items.length, _CHUNK):
            chunk, frontier = list(islice(values, _CHUNK)), list[Node]()
            most = min(_MOST_ODDITIES - odd, max(0, self._most_nodes - len(self._nodes)))
            found = [
                self._find(chunk[index], sample.node, start + index if items.subscripted else None, frontier)
                for index in islice(oddities(chunk, usual, typical), most)
            ]
            odd += len(found)
            self._graph.unswept |= len(found) == most
            sample.node.children += tuple(found)
            if shared:
                ids = set(map(id, chunk))
                known = list(filter(None, map(self._nodes.get, ids)))
                sample.members.update(known)
                occurrences += len(known) + len(chunk) - len(ids)
            chunk.clear()
            self._explore([frontier])
            yield True
        sample.distinct = occurrences == len(sample.members)


def _first_held(content: Content) -> Iterable[object]:
    if isinstance(content, Items):
        return list(islice(content.values(), _NEVER_SAMPLED))
    return [content.value if isinstance(content, Link) else content]


def _typical_size(members: set[Node]) -> int:
    """The median of the members' sizes, each with its own buffers."""
    sizes = sorted(each.size + sum(held.size for held in each.children + each.cast if held.span) for each in members)
    return sizes[len(sizes) // 2] if sizes else 0
