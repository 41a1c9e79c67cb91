"""The walk from the roots, within a budget of time and memory."""

import sys
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from random import Random

from nbmem.errors import log
from nbmem.holders.catalog import Catalog
from nbmem.holders.contents import Items, Link, Role, Span
from nbmem.holders.graph import Graph, Node, Root, Sampled
from nbmem.holders.passive import class_name
from nbmem.holders.paths import Step
from nbmem.holders.sampling import CHUNK, draw, oddities

_TURN = 32  # objects that one root opens before the next has its turn
_NEVER_SAMPLED = 64  # items
_SMALLEST_SAMPLE, _SAMPLE_OF_ATOMS, _LARGEST_SAMPLE = 8, 256, 1024
_SAMPLES_PER_LEVEL = 8192
_MOST_ODDITIES = 256  # of one container
_SMALL = 512  # bytes
_ATOMS = frozenset(map(id, (int, float, complex, bool, str, bytes, type(None))))
_EMPTIABLE = frozenset(map(id, (list, tuple, dict, set, OrderedDict)))
_OWN_REFERENCES = 4  # to an item while `_absorb` counts them: the snapshot, the loop, and two arguments


class Walk:
    def __init__(self, graph: Graph, seconds: float, most_nodes: int) -> None:
        self._graph, self._nodes = graph, graph.nodes
        self._most_nodes = most_nodes
        # CPU time, so that a busy machine gets the same answer as an idle one.
        self._deadline = time.thread_time() + seconds
        self._catalog = Catalog()
        self._random = Random(0)
        self._unswept: deque[Iterator[None]] = deque()

    def run(self, roots: Sequence[Root]) -> None:
        frontiers: list[list[Node]] = []
        for bit, root in enumerate(roots):
            frontiers.append([])
            start = self._find(root.value, None, None, frontiers[-1])
            start.reach |= 1 << bit
            start.roles |= Role.PLAIN
            self._graph.starts.append(start)
        self._explore(frontiers)
        # Looking through every item is the slow part, so it gets what time is left.
        while self._unswept and self._has_budget():
            sweep = self._unswept.popleft()
            for _ in sweep:
                self._unswept.append(sweep)
                break
        self._graph.unswept = bool(self._unswept)
        self._unswept.clear()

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
            if id(type(value)) not in _ATOMS or type(value) is bytes:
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
        try:
            for content in self._catalog[node.value].adapter.read(node.value):
                if isinstance(content, Items):
                    self._open_items(node, content, children, frontier, width)
                    continue
                if isinstance(content, Link):
                    if self._absorb(node, content.value):
                        continue
                    child = self._find(content.value, node, content.attribute, frontier)
                else:
                    child = self._find_span(content, node)
                child.roles |= content.role or 0
                (cast if content.role else children).append(child)
                if len(self._nodes) > 2 * self._most_nodes:
                    self._graph.unfinished.append(node)
                    break
        except MemoryError:
            raise
        except Exception:
            self._note_unreadable(node)
        node.children, node.cast = tuple(children), tuple(cast)

    def _note_unreadable(self, node: Node) -> None:
        name = class_name(type(node.value))
        if name not in self._graph.unreadable:
            self._graph.unreadable.add(name)
            log.debug("could not read a %s", name, exc_info=True)

    def _absorb(self, holder: Node, value: object) -> bool:
        """Charge the holder its share of a small atom or an empty container, which is not worth a node."""
        if value is None:
            return True
        if id(type(value)) not in _ATOMS and not self._is_empty(value):
            return False
        size = sys.getsizeof(value)
        if size > _SMALL:
            return False
        holder.size += size // max(1, sys.getrefcount(value) - _OWN_REFERENCES)
        return True

    @staticmethod
    def _is_empty(value: object) -> bool:
        return id(type(value)) in _EMPTIABLE and not value

    def _open_items(self, node: Node, items: Items, children: list[Node], frontier: list[Node], width: int) -> None:
        size = self._sample_size(items, width)
        if size < items.length:
            sample = Sampled(node, items, size / items.length)
            self._graph.samples.setdefault(node, []).append(sample)
            self._unswept.append(self._sweep(sample))
            for position, value in draw(items, size, self._random):
                sample.members.add(self._find(value, node, position if items.subscripted else None, frontier))
            return
        few = items.length <= _NEVER_SAMPLED
        # One call in C takes the snapshot, so no other thread can change the container under it.
        for position, value in enumerate(list(islice(items.values(), 2 * size))):
            if not (few and self._absorb(node, value)):
                children.append(self._find(value, node, position if items.subscripted else None, frontier))

    def _sample_size(self, items: Items, width: int) -> int:
        """Fewer items are followed when the container has many siblings, and as the graph fills up."""
        if items.length <= _NEVER_SAMPLED:
            return items.length
        atoms = all(id(type(value)) in _ATOMS for value in list(islice(items.values(), _SMALLEST_SAMPLE)))
        room = self._most_nodes - len(self._nodes)
        most = min(_SAMPLE_OF_ATOMS, room // 128) if atoms else min(_LARGEST_SAMPLE, room // 16)
        return max(_SMALLEST_SAMPLE, min(most, _SAMPLES_PER_LEVEL // width))

    def _sweep(self, sample: Sampled) -> Iterator[None]:
        """Go through all the items, a chunk at a turn, for the odd ones and for those that others hold too."""
        members = sorted(sample.members, key=lambda member: member.size)
        if not members:
            return
        usual = list({id(type(member.value)): type(member.value) for member in members}.values())
        typical = _typical_size(members)
        values, odd = sample.items.values(), 0
        for start in range(0, sample.items.length, CHUNK):
            try:
                chunk = list(islice(values, CHUNK))
            except RuntimeError:  # another thread changed it
                self._graph.unswept = True
                return
            frontier: list[Node] = []
            found = [
                self._find(chunk[index], sample.node, start + index if sample.items.subscripted else None, frontier)
                for index in islice(oddities(chunk, usual, typical), _MOST_ODDITIES - odd)
            ]
            odd += len(found)
            sample.node.children += tuple(found)
            sample.members.update(self._nodes[key] for key in self._nodes.keys() & map(id, chunk))
            del chunk
            self._explore([frontier])
            yield


def _typical_size(members: list[Node]) -> int:
    """The median of the members' sizes, each with its own buffers."""
    sizes = sorted(each.size + sum(held.size for held in each.children + each.cast if held.span) for each in members)
    return sizes[len(sizes) // 2]
