from nbmem.libraries.rows import Pairwise, Reader

_MAP = "Map the file, so that only the parts in use are read."
_FEWER = "Read fewer rows or columns at a time, with `max_rows` and `usecols`."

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
)
