import json
import os
import subprocess
import sys
import types

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from nbmem.holders.catalog import describe
from nbmem.holders.scanning import scan
from tests.holders.helpers import MIB, about, row, scanned, total

ROWS = MIB // 8


def test_pandas_shares_with_its_columns_and_with_numpy():
    frame = pd.DataFrame({"a": np.arange(ROWS), "b": np.ones(ROWS)})
    found = scanned(frame=frame, values=frame["b"].to_numpy(), copy=frame.copy())
    assert (found.part("tables"), row(found, "frame", "values").bytes) == (about(4 * MIB), about(MIB))
    assert (row(found, "copy").names, row(found, "copy").shape) == (("copy",), (ROWS, 2))


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]", "category", "Int64", "datetime64[ns, UTC]"])
def test_pandas_columns_agree_with_pandas(dtype):
    numbers = pd.Series(np.arange(ROWS // 4) + 10**6)
    column = (numbers.map(str) if dtype in (object, "string[pyarrow]") else numbers % 100).astype(dtype)
    assert total(scanned(column=column)) == about(column.memory_usage(deep=True), within=0.2)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_matrices(layout):
    matrix = scipy.sparse.csr_array(np.ones((300, 400))).asformat(layout)
    value, size = describe(matrix), 300 * 400 * (16 if layout == "coo" else 12)
    assert (value.kind, value.shape, value.dtype, value.bytes) == ("sparse", (300, 400), "float64", about(size))
    assert total(scanned(matrix=matrix)) == about(size)


def test_arrow_slices_and_zero_copy_columns():
    numbers = np.arange(ROWS)
    table = pa.table({"a": numbers, "b": pa.array(["word"] * ROWS)})
    found = scanned(numbers=numbers, table=table, head=table.slice(0, 5))
    assert [row(found, "numbers", "table", "head").bytes, row(found, "table", "head").bytes] == [about(MIB)] * 2


def test_a_mapped_arrow_file_is_on_disk(tmp_path):
    table = pa.table({"a": np.arange(ROWS)})
    with pa.ipc.new_file(tmp_path / "table.arrow", table.schema) as writer:
        writer.write(table)
    found = scanned(table=pa.ipc.open_file(pa.memory_map(str(tmp_path / "table.arrow"))).read_all())
    assert (total(found, "disk"), total(found)) == (about(MIB), 0)


def test_polars_shares_columns_and_is_not_rechunked():
    frame = pl.DataFrame({"a": np.arange(ROWS), "b": ["a fairly long string"] * ROWS})
    twice = pl.concat([frame["a"], frame["a"]], rechunk=False)
    found = scanned(frame=frame, twice=twice, text=frame.select("b"))
    assert (row(found, "frame", "twice").bytes, twice.n_chunks()) == (about(MIB), 2)
    assert (row(found, "frame", "text").bytes, row(found, "frame", "text").estimated) == (about(36 * ROWS), True)


def test_pyplot_holds_its_open_figures():
    plt.switch_backend("agg")
    plt.close("all")
    figure, axes = plt.subplots(figsize=(10, 10), dpi=100)
    try:
        axes.imshow(np.zeros((1024, 512)))
        figure.canvas.draw()
        (hidden,) = scan([])
        assert (hidden.names, hidden.origins, hidden.type) == (("plt.figure(1)",), ("library",), "Figure")
        assert hidden.part("figures") == about(4 * MIB + 4 * 1000 * 1000, within=0.1)
        assert scanned(axes=axes)[0].roots == ("axes", "plt.figure(1)")
    finally:
        plt.close(figure)
    assert not scan([])


def test_cupy_views_share_their_allocation(monkeypatch):
    class ndarray:
        """CuPy's documented attributes, for a machine that cannot run it."""

        __slots__ = ("data", "dtype", "nbytes", "shape")

        def __init__(self, memory, length):
            self.data = types.SimpleNamespace(mem=memory, device_id=1)
            self.shape, self.dtype, self.nbytes = (length,), np.dtype("u1"), length

    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=ndarray))
    memory = types.SimpleNamespace(ptr=1 << 40, size=MIB)
    (found,) = scanned(whole=ndarray(memory, MIB), view=ndarray(memory, 10))
    assert (found.roots, found.place, found.bytes, found.shape) == (("whole", "view"), "cuda:1", MIB, (MIB,))


OTHER_FRAMEWORKS = """
import json, sys
from nbmem.holders.graph import Root
from nbmem.holders.catalog import describe
from nbmem.holders.scanning import scan
scan([Root("nothing", [1], "variable")])
assert not {"numpy", "torch", "pandas", "matplotlib"} & set(sys.modules)

import jax.numpy as jnp, keras, numpy as np, tensorflow as tf
model = keras.Sequential([keras.Input((512,)), keras.layers.Dense(512, use_bias=False)])
optimizer = keras.optimizers.Adam()
optimizer.build(model.trainable_variables)
array, deleted = jnp.ones(2**18).block_until_ready(), jnp.ones(2**18)
deleted.delete()
values = dict(model=model, optimizer=optimizer, array=array, alias=np.asarray(array), deleted=deleted)
values |= dict(tensor=tf.ones(2**18), variable=tf.Variable(tf.ones(2**18)))
found = scan([Root(name, value, "variable") for name, value in values.items()], seconds=30)
large = [row for row in found if row.bytes > 2**19]
rows = {" ".join(sorted(row.roots)): [row.parts[0].label, round(row.bytes / 2**20)] for row in large}
described = {name: [describe(value).kind, describe(value).bytes] for name, value in values.items()}
print(json.dumps([rows, described, found.notes]))
"""


def test_jax_tensorflow_and_keras():
    environment = os.environ | {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    result = subprocess.run([sys.executable, "-c", OTHER_FRAMEWORKS], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    rows, described, notes = json.loads(result.stdout)
    assert notes == []
    assert rows == {
        "model optimizer": ["weights", 1],
        "optimizer": ["optimizer state", 2],
        "alias array": ["arrays", 1],
        "tensor": ["other tensors", 1],
        "variable": ["other tensors", 1],
    }
    assert (described["model"], described["deleted"]) == (["model", MIB], ["device-array", 0])
    assert [described[name] for name in ("array", "tensor", "variable")] == [["device-array", MIB]] * 3
