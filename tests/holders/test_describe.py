import collections
import gzip
import json
import pathlib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from nbmem.holders.catalog import describe

COLUMNS = {"a": [1, 2, 3], "b": [4, 5, 6]}
CASES = [
    (np.zeros((2, 3), "f4")[:, :2], {"kind": "ndarray", "shape": (2, 2), "dtype": "float32", "bytes": 16}),
    (np.array(["abc"]), {"dtype": "<U3", "type": "numpy.ndarray", "place": "host"}),
    (torch.ones(2, requires_grad=True) * 2, {"kind": "tensor", "bytes": 8, "requires_grad": True, "has_graph": True}),
    (torch.nn.Linear(3, 2), {"kind": "model", "type": "torch.nn.modules.linear.Linear", "bytes": 32}),
    (torch.nn.Linear(3, 2).requires_grad_(False), {"requires_grad": False, "place": "host"}),
    (torch.utils.data.DataLoader([1]), {"kind": "loader"}),
    (pd.DataFrame(COLUMNS), {"kind": "table", "shape": (3, 2), "bytes": 48, "dtype": "int64"}),
    (pl.DataFrame(COLUMNS), {"kind": "table", "shape": (3, 2), "bytes": 48}),
    (pa.table(COLUMNS), {"kind": "table", "shape": (3, 2), "bytes": 48}),
    (pd.Series([1.0]), {"kind": "column", "shape": (1,), "dtype": "float64"}),
    (pl.Series([1.0]), {"kind": "column", "shape": (1,), "dtype": "float64"}),
    (object.__new__(pd.DataFrame), {"kind": "table", "shape": None}),
    (collections.Counter("aab"), {"kind": "dict", "length": 2}),
    ([1, 2], {"kind": "list", "length": 2}),
    (range(7), {"kind": "other", "length": 7}),
    (True, {"kind": "number", "literal": True}),
    (np.int32(5), {"kind": "number", "literal": 5}),
    (np.float64(0.5), {"kind": "number", "literal": 0.5}),
    (np.bool_(True), {"kind": "number", "literal": True}),
    (1 << 100_000, {"kind": "number", "literal": None}),
    ("word", {"kind": "text", "literal": "word", "length": 4}),
    ("x" * 10_000, {"kind": "text", "literal": None}),
    (b"abc", {"kind": "bytes", "bytes": 3}),
    (None, {"kind": "none"}),
    (pathlib.PurePosixPath("a/b"), {"kind": "path", "literal": "a/b"}),
    ((each for each in ()), {"kind": "iterator"}),
    (map(str, ()), {"kind": "iterator"}),
    (np.linalg, {"kind": "module", "literal": "numpy.linalg"}),
    (json.dumps, {"kind": "function"}),
    (dict, {"kind": "class"}),
]


@pytest.mark.parametrize(("obj", "expected"), CASES, ids=[type(obj).__name__ for obj, _ in CASES])
def test_describes(obj, expected):
    value = describe(obj)
    assert ({name: getattr(value, name) for name in expected}, value.identity) == (expected, id(obj))
    json.dumps(value.to_dict())


@pytest.mark.parametrize("opener", [open, gzip.open])
@pytest.mark.parametrize("mode", ["wt", "wb"])
def test_open_files_give_their_path(tmp_path, opener, mode):
    with opener(tmp_path / "data", mode) as file:
        assert (describe(file).kind, describe(file).literal) == ("file", str(tmp_path / "data"))
