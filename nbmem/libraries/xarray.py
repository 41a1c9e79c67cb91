from nbmem.libraries.rows import Reader

ROWS = (
    Reader(
        "xarray.backends.common.BackendArray",
        "xarray reads a variable whole when it is first used. With Dask installed, `chunks` makes it work in pieces.",
        'xr.open_dataset(PATH, chunks="auto")',
    ),
)
