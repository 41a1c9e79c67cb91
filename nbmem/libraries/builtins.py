"""Python's own library."""

from nbmem.libraries.rows import Reader

PICKLE = "A pickle can only be loaded whole. Save the data in several files, or as `.npy` or Parquet."
_JSON = "Store one record on each line and parse line by line, or stream it with the `ijson` package."
_LINES = "Go through it line by line, or in blocks with `read(size)`."
_LOOP = "with open(PATH) as lines:\n    for line in lines:\n        ..."

# The methods of an open file leave no frame, and their owner is often gone, so they go by their names.
READ_ALL = Reader("io.IOBase.readlines", _LINES, _LOOP, expansion=2)

ROWS = (
    Reader("json.load", _JSON, expansion=10),
    Reader("json.loads", _JSON, expansion=10),
    Reader("pickle.load", PICKLE, expansion=3, format="pickle"),
    Reader("pathlib.Path.read_text", _LINES, _LOOP, expansion=2),
    Reader("pathlib.Path.read_bytes", _LINES, _LOOP, expansion=2),
)
