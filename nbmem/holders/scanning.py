"""The scan: who holds which bytes."""

from collections.abc import Iterable, Iterator, Sequence

from nbmem.holders.adapters.matplotlib import open_figures
from nbmem.holders.graph import Graph, Root
from nbmem.holders.naming import roots_in
from nbmem.holders.rows import build_rows
from nbmem.holders.sampling import weigh
from nbmem.holders.walk import Walk
from nbmem.records import Holders
from nbmem.units import listed

_MOST_NODES = 40_000
_MOST_NODES_WHEN_SHORT = 4_000


def scan(roots: Iterable[Root], *, seconds: float = 0.7) -> Holders:
    """The memory that the roots and pyplot keep alive, found in about `seconds` of CPU time at most."""
    everyone = [*roots, *(Root(name, figure, "library") for name, figure in open_figures())]
    try:
        return _scan(everyone, seconds, _MOST_NODES)
    except MemoryError:
        pass  # tried again outside this block, where the traceback no longer holds the first attempt
    return _scan(everyone, seconds, _MOST_NODES_WHEN_SHORT)


def _scan(roots: Sequence[Root], seconds: float, most_nodes: int) -> Holders:
    graph = Graph()
    try:
        Walk(graph, seconds, most_nodes).run(roots)
        graph.spread()
        weigh(graph)
        limit = f"{most_nodes:,} objects" if len(graph.nodes) >= most_nodes else f"{seconds:g} s"
        return Holders(build_rows(graph, roots), tuple(_notes(graph, roots, limit)), not graph.unfinished)
    finally:
        graph.clear()


def _notes(graph: Graph, roots: Sequence[Root], limit: str) -> Iterator[str]:
    reach = 0
    for node in graph.unfinished:
        reach |= node.reach
    if reach:
        names = listed([roots[index].reference.label for index in roots_in(reach)])
        yield f"The scan stopped at its limit of {limit}; {names} may hold more than is shown."
    if graph.unswept:
        yield "Some huge containers were only sampled, so a rare large item in them may be missing."
    if graph.unreadable:
        yield f"Some objects could not be read in full: {listed(sorted(graph.unreadable))}."
