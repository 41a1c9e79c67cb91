"""What a walk finds: objects and buffers, the references between them, and who reaches each."""

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nbmem.holders.contents import Span
from nbmem.holders.paths import Step
from nbmem.records import Origin, Reference


class Root(NamedTuple):
    """A name that keeps an object alive."""

    name: str
    value: object
    origin: Origin
    function: str = ""  # of which it is a local

    @property
    def reference(self) -> Reference:
        return Reference(self.name, self.origin, self.function, id(self.value))


@dataclass(slots=True, eq=False)
class Node:
    """An object, or a `Span`."""

    value: object
    size: int
    parent: "Node | None" = None  # the way by which it was first found
    step: Step = None
    children: "tuple[Node, ...]" = ()  # these take on its roles
    cast: "tuple[Node, ...]" = ()  # these were given a role by the reference to them
    reach: int = 0  # a bit for each root
    roles: int = 0
    chance: float = 1.0  # that sampling would find it; it stands for 1 / chance like it

    @property
    def span(self) -> Span | None:
        return self.value if type(self.value) is Span else None


@dataclass(slots=True, eq=False)
class Sampled:
    """A container of which only some items were followed."""

    node: Node
    length: int
    fraction: float
    members: set[Node] = field(default_factory=set)  # the items that have a node, whoever found them
    distinct: bool = False  # whether each of those is known to occur in it only once


@dataclass(slots=True)
class Graph:
    nodes: dict[Hashable, Node] = field(default_factory=dict)  # objects by id and spans by address, as found
    starts: list[Node] = field(default_factory=list)  # one for each root
    samples: dict[Node, list[Sampled]] = field(default_factory=dict)
    unfinished: list[Node] = field(default_factory=list)  # found, and never opened
    unreadable: set[str] = field(default_factory=set)  # names of classes
    unswept: bool = False

    def sampled(self) -> Iterator[Sampled]:
        for samples in self.samples.values():
            yield from samples

    def heirs(self, node: Node) -> tuple[Node, ...]:
        """What the node holds and passes its roles on to, sampled items included."""
        if node not in self.samples:
            return node.children
        return node.children + tuple(member for sample in self.samples[node] for member in sample.members)

    def spread(self) -> None:
        """Carry roots and roles along every reference until nothing changes."""
        queue, waiting = deque(self.nodes.values()), set(self.nodes.values())
        while queue:
            node = queue.popleft()
            waiting.remove(node)
            for children, roles in ((self.heirs(node), node.roles), (node.cast, 0)):
                for child in children:
                    if node.reach & ~child.reach or roles & ~child.roles:
                        # Sharing the parent's integer saves one for each node.
                        child.reach = child.reach | node.reach if child.reach else node.reach
                        child.roles |= roles
                        if child not in waiting:
                            waiting.add(child)
                            queue.append(child)

    def clear(self) -> None:
        """Let go of the user's objects now. Nodes form cycles, which would hold them until the next collection."""
        for node in self.nodes.values():
            node.value, node.parent, node.children, node.cast = None, None, (), ()
        self.nodes.clear()
        self.samples.clear()
