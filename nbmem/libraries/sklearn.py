from nbmem.libraries.rows import Pairwise, Sizing

_IN_BLOCKS = "scikit-learn's `pairwise_distances_chunked` and `NearestNeighbors` work in blocks themselves."
_PAIRWISE = (
    "pairwise_distances", "pairwise_kernels", "euclidean_distances", "manhattan_distances", "haversine_distances",
    "nan_euclidean_distances", "cosine_similarity", "cosine_distances", "linear_kernel", "rbf_kernel",
    "polynomial_kernel", "laplacian_kernel", "sigmoid_kernel", "chi2_kernel",
)  # fmt: skip

ROWS = (
    *(Pairwise(f"sklearn.metrics.pairwise.{name}", _IN_BLOCKS) for name in _PAIRWISE),
    Sizing(
        "sklearn.ensemble._forest.BaseForest",
        ("n_estimators", "max_depth", "min_samples_leaf"),
        "Every tree is kept, and a tree without a limit has a node for nearly every row.",
        "Use fewer trees, or limit their size with `max_depth` or `min_samples_leaf`.",
    ),
)
