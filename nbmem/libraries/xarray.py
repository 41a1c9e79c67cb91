from nbmem.libraries.rows import Reader, Sizing

ROWS = (
    Reader(
        "xarray.backends.common.BackendArray",
        "xarray reads a variable whole when it is first used. With Dask installed, `chunks` makes it work in pieces.",
        'xr.open_dataset(PATH, chunks="auto")',
    ),
    Sizing(
        "xarray.align",
        ("join",),
        "Each array is copied onto common coordinates. An outer join keeps every label, however slightly they differ.",
        'Round the coordinates so that they match, or pass `join="override"` if they are the same grid.',
    ),
    Sizing(
        "xarray.Dataset.from_dataframe",
        (),
        "It makes a cell for every combination of the index levels, also those that never occur.",
        "Keep scattered points on one dimension, with `reset_index()` first.",
    ),
)
