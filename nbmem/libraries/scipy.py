from nbmem.libraries.rows import Pairwise, Sizing

_SEGMENTS = (
    "It makes a spectrum every `nperseg - noverlap` samples, so a large overlap multiplies the signal's size.",
    "Lower `noverlap` or `nfft`, or transform the signal in pieces.",
)
_RBF = ("It needs a value for each pair of points.", "Use `RBFInterpolator` with `neighbors`, such as 50.")
_RESAMPLES = ("It holds all resamples at once, each as large as the data.", "Pass a small `batch`, such as 100.")

ROWS = (
    Pairwise("scipy.spatial.distance.cdist"),
    Pairwise("scipy.spatial.distance.pdist"),
    Pairwise("scipy.spatial.distance_matrix"),
    Sizing(
        "scipy.linalg.svd",
        ("full_matrices",),
        "It makes both factors square, though the singular values use only a thin part of the larger one.",
        "Pass `full_matrices=False`.",
        when={"full_matrices": True, "compute_uv": True},
    ),
    Sizing(
        "scipy.linalg.qr",
        ("mode",),
        "It makes Q square, with a value for each pair of rows.",
        'Pass `mode="economic"`.',
        when={"mode": "full"},
    ),
    Sizing(
        "scipy.cluster.hierarchy.linkage",
        (),
        "Hierarchical clustering keeps the distance between each pair of rows.",
        "Cluster a sample, or the centres that scikit-learn's `MiniBatchKMeans` finds.",
    ),
    Sizing(
        "scipy.ndimage.zoom",
        ("zoom", "order"),
        "A single `zoom` scales every axis, channels too. An `order` above 1 also copies the input as float64.",
        "Give a factor for each axis, with 1 for those that should stay, and pass `order=1`.",
    ),
    *(Sizing(f"scipy.signal.{name}", ("nperseg", "noverlap", "nfft"), *_SEGMENTS) for name in ("spectrogram", "stft")),
    Sizing("scipy.interpolate.Rbf", (), *_RBF),
    Sizing("scipy.interpolate.RBFInterpolator", ("neighbors",), *_RBF, when={"neighbors": None}),
    Sizing("scipy.stats.bootstrap", ("n_resamples", "batch"), *_RESAMPLES, when={"batch": None}),
    Sizing("scipy.stats.permutation_test", ("n_resamples", "batch"), *_RESAMPLES, when={"batch": None}),
)
