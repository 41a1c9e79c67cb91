from nbmem.libraries.rows import Reader

IN_BATCHES = (
    "Read only the columns that you need, with `columns`, or read it in batches.",
    "for batch in pyarrow.parquet.ParquetFile(PATH).iter_batches():\n    ...",
)

ROWS = (Reader("pyarrow.parquet.read_table", *IN_BATCHES, expansion=20),)
