from nbmem.libraries.rows import Pairwise, Sizing

_IN_BLOCKS = "scikit-learn's `pairwise_distances_chunked` and `NearestNeighbors` work in blocks themselves."
_PAIRWISE = (
    "pairwise_distances", "pairwise_kernels", "euclidean_distances", "manhattan_distances", "haversine_distances",
    "nan_euclidean_distances", "cosine_similarity", "cosine_distances", "linear_kernel", "rbf_kernel",
    "polynomial_kernel", "laplacian_kernel", "sigmoid_kernel", "chi2_kernel",
)  # fmt: skip
_KERNEL_METHODS = ("kernel_ridge.KernelRidge", "decomposition.KernelPCA", "gaussian_process.GaussianProcessRegressor")
_KERNEL = (
    "The kernel matrix has a value for each pair of a row and a training row.",
    "Fit on a sample and predict in slices, or use `Nystroem` features with a linear model.",
)
_DISTANCES = ("It keeps the distance between each pair of rows.", "Embed a sample, or use `TSNE` or `PCA`.")

ROWS = (
    *(Pairwise(f"sklearn.metrics.pairwise.{name}", _IN_BLOCKS) for name in _PAIRWISE),
    Sizing(
        "sklearn.ensemble._forest.BaseForest",
        ("n_estimators", "max_depth", "min_samples_leaf"),
        "Every tree is kept, and a tree without a limit has a node for nearly every row.",
        "Use fewer trees, or limit their size with `max_depth` or `min_samples_leaf`.",
    ),
    *(Sizing(f"sklearn.{name}", ("kernel",), *_KERNEL) for name in _KERNEL_METHODS),
    Sizing(
        "sklearn.metrics.pairwise.pairwise_distances_chunked",
        ("working_memory",),
        "It computes distances in blocks of `working_memory` MiB (1,024 by default), and can hold several at once.",
        "Call `sklearn.set_config(working_memory=64)` first.",
    ),
    Sizing(
        "sklearn.preprocessing.PolynomialFeatures",
        ("degree", "interaction_only"),
        "It makes a column for every product of up to `degree` features.",
        "Lower `degree`, expand fewer features, or approximate them with `PolynomialCountSketch`.",
    ),
    Sizing(
        "sklearn.cluster.DBSCAN",
        ("eps",),
        "It keeps every row's neighbours within `eps`, which in dense data is nearly every pair of rows.",
        "Lower `eps`, merge duplicate rows and pass `sample_weight`, or use `HDBSCAN` or `OPTICS`.",
    ),
    Sizing(
        "sklearn.cluster.SpectralClustering",
        ("affinity",),
        "The default `affinity` makes a value for each pair of rows.",
        'Pass `affinity="nearest_neighbors"`, which is sparse, or cluster a sample.',
        when={"affinity": "rbf"},
    ),
    Sizing(
        "sklearn.mixture.GaussianMixture",
        ("n_components", "covariance_type"),
        "Each component has a weight for every row, and a full covariance has a value for each pair of features.",
        'Use fewer components or, with many features, `covariance_type="diag"`.',
    ),
    Sizing(
        "sklearn.feature_extraction.text.CountVectorizer",
        ("ngram_range", "max_features"),
        "It counts every distinct n-gram first. `max_features` and `min_df` only prune them afterwards.",
        "Narrow `ngram_range`, or use `HashingVectorizer`, which keeps no vocabulary.",
    ),
    Sizing(
        "sklearn.decomposition.PCA",
        ("n_components", "svd_solver"),
        "The full solver finds every component before it drops any, and needs several times the size of the data.",
        'Give `n_components` as a small integer with `svd_solver="randomized"`, or use `IncrementalPCA`.',
    ),
    Sizing(
        "sklearn.neighbors._base.KNeighborsMixin.kneighbors",
        ("n_neighbors",),
        "It finds `n_neighbors` neighbours for every row of the query at once.",
        "Lower `n_neighbors`, or query a slice of the rows at a time.",
    ),
    Sizing(
        "sklearn.svm._base.BaseLibSVM",
        ("cache_size",),
        "It works on the data as float64, and caches up to `cache_size` MB of kernel values.",
        "Lower `cache_size`. With many rows, use `SGDClassifier` or `SGDRegressor`.",
    ),
    Sizing(
        "sklearn.cluster.AffinityPropagation",
        (),
        "It keeps several matrices with a value for each pair of rows.",
        "Cluster a sample, or use `MiniBatchKMeans` or `HDBSCAN`.",
    ),
    Sizing(
        "sklearn.manifold.TSNE",
        ("method",),
        "The exact method keeps a value for each pair of rows.",
        'Pass `method="barnes_hut"`, which allows up to 3 components, or embed a sample.',
        when={"method": "exact"},
    ),
    *(Sizing(f"sklearn.manifold.{name}", (), *_DISTANCES) for name in ("Isomap", "MDS")),
    Sizing(
        "sklearn.preprocessing.OneHotEncoder",
        ("sparse_output", "max_categories"),
        "It makes a dense column for every distinct value of every feature.",
        "Drop `sparse_output=False`, or group the rare values with `max_categories`.",
        when={"sparse_output": False},
    ),
)
