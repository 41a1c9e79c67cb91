from nbmem.libraries.rows import Sizing

_BUFFER = "It keeps `writer_batch_size` examples in memory (1,000 by default) before it writes them to disk."

ROWS = tuple(
    Sizing(
        f"datasets.arrow_dataset.Dataset.{name}", ("writer_batch_size",), _BUFFER, "Pass a lower `writer_batch_size`."
    )
    for name in ("from_generator", "map")
)
