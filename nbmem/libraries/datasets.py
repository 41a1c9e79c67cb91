from nbmem.libraries.rows import Sizing

_BUFFER = "It keeps `writer_batch_size` examples in memory (1,000 by default) before it writes them to disk."

ROWS = (
    *(
        Sizing(
            f"datasets.arrow_dataset.Dataset.{name}",
            ("writer_batch_size",),
            _BUFFER,
            "Pass a lower `writer_batch_size`.",
        )
        for name in ("from_generator", "map")
    ),
    Sizing(
        "datasets.arrow_dataset.Dataset.to_pandas",
        ("batched",),
        "It brings the whole data set, which is usually mapped from disk, into memory.",
        "Call `select_columns` first, or pass `batched=True` and loop over the pieces.",
    ),
)
