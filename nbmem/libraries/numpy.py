from nbmem.libraries.rows import Pairwise, Reader, Sizing

_MAP = "Map the file, so that only the parts in use are read."
_FEWER = "Read fewer rows or columns at a time, with `max_rows` and `usecols`."
_COPIES = ("Every repetition is a real copy.", "Where it only makes shapes match, use broadcasting instead.")
_BINS = (
    'Every bin is stored, even if empty. With outliers, a rule such as `"fd"` can choose billions.',
    "Give `bins` as a small number, or leave the outliers out with `range`.",
)

ROWS = (
    Reader("numpy.load", _MAP, 'np.load(PATH, mmap_mode="r")', format="npy"),
    Reader(
        "numpy.lib.npyio.NpzFile",
        "An `.npz` archive cannot be mapped. Save the array with `np.save`, and load it with `mmap_mode`.",
        format="npz",
    ),
    Reader("numpy.fromfile", _MAP, 'np.memmap(PATH, dtype=..., mode="r")'),
    Reader("numpy.loadtxt", _FEWER, expansion=4),
    Reader("numpy.genfromtxt", _FEWER, expansion=4),
    *(Pairwise(f"numpy.{name}") for name in ("outer", "inner", "corrcoef", "cov", "meshgrid", "einsum")),
    Sizing(
        "numpy.linalg.svd",
        ("full_matrices",),
        "It makes both factors square, though the singular values use only a thin part of the larger one.",
        "Pass `full_matrices=False`.",
        when={"full_matrices": True, "compute_uv": True},
    ),
    *(Sizing(f"numpy.{name}", ("bins",), *_BINS) for name in ("histogram", "histogram_bin_edges")),
    Sizing(
        "numpy.histogramdd",
        ("bins",),
        "It has a cell for every combination of bins, so each dimension multiplies its size.",
        "Use fewer bins or dimensions, or count only the occupied cells with `np.unique`.",
    ),
    Sizing("numpy.kron", (), "Its size is the product of both sizes.", "For mostly zeros, use `scipy.sparse.kron`."),
    Sizing("numpy.tile", ("reps",), *_COPIES),
    Sizing("numpy.repeat", ("repeats",), *_COPIES),
    Sizing(
        "numpy.bincount",
        ("minlength",),
        "It makes a count for every integer from 0 to the largest value, or to `minlength`.",
        "For large or scattered values, use `np.unique` with `return_counts=True`.",
    ),
)
