from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "dask.base.compute",
        (),
        "It brings the whole result into memory, while each thread works on a chunk of its own.",
        "Reduce it first, or write it with `to_parquet` or `to_zarr`. Smaller chunks or fewer `num_workers` also help.",
    ),
)
