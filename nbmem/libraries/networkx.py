from nbmem.libraries.rows import Sizing

_PAIRS = "It makes a value for each pair of nodes, whether or not an edge joins them."
_ONE_SOURCE = "Go through the nodes one at a time with `single_source_dijkstra_path_length`."
_PATHS = "If you collect its results, they hold an entry for each pair of nodes that a path joins."
_LOOP = "Loop over the results and keep only what you need of each, or pass a `cutoff`."
_ALL_PAIRS = ("shortest_path", "shortest_path_length", "dijkstra_path", "dijkstra_path_length")

ROWS = (
    Sizing("networkx.to_numpy_array", (), _PAIRS, "Use `to_scipy_sparse_array`, which stores only the edges."),
    Sizing("networkx.kamada_kawai_layout", (), _PAIRS, "Use `spring_layout`, or draw a subgraph."),
    Sizing("networkx.simrank_similarity", (), _PAIRS, "Run it on a subgraph. Giving `source` does not shrink it."),
    *(Sizing(f"networkx.{name}", (), _PAIRS, _ONE_SOURCE) for name in ("floyd_warshall", "floyd_warshall_numpy")),
    *(Sizing(f"networkx.all_pairs_{name}", ("cutoff",), _PATHS, _LOOP) for name in _ALL_PAIRS),
)
