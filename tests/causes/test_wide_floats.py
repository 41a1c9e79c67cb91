from textwrap import indent

import pytest

from tests.causes.arrays import IMPORTS, causes, first, first_when_stopped, fix_and_check

CAUSE = "wide-floats"
PIXELS = "pixels = np.full((2000, 100, 100), 51, dtype=np.uint8)\n"


@pytest.mark.parametrize(
    ("setup", "cell", "written"),
    [
        ("", "out = np.full((2000, 10_000), 0.2)", "0.2, dtype=np.float32)"),
        (
            "def make(n):\n    return np.zeros((n, 10_000), float)",
            "out = make(2000)\nout += 0.2",
            "10_000), np.float32)",
        ),
        ("from numpy import empty", "out = empty(20_000_000)\nout[:] = 0.2", "dtype=np.float32"),
        ("", "out = np.full(20_000_000, 0.2).astype('float32')", "0.2, dtype=np.float32)"),
        (PIXELS, "out = pixels / 255", "np.divide(pixels, 255, dtype=np.float32)"),
        (PIXELS, "out = (pixels / 255.0).astype(np.float32)", "out = np.divide(pixels, 255.0, dtype=np.float32)"),
        (PIXELS, "out = pixels.astype('float64')\nout /= 255", "astype('float32')"),
        ("", "out = torch.full((20_000_000,), 0.2, dtype=torch.double)", "dtype=torch.float32"),
        (PIXELS, "out = torch.from_numpy(pixels).double()\nout /= 255", ".float()"),
    ],
)
def test_float32_fits(notebook, plain, setup, cell, written):
    found = first(notebook, CAUSE, setup or "pass", cell)
    assert "153 MiB. As float32 they take 76 MiB" in found["summary"]
    assert found["fixes"][0]["effect"] == "changes-numerics"
    fix_and_check(notebook, plain, written, "'float32' in str(out.dtype) and abs(out.reshape(-1)[-1] - 0.2) < 1e-6")


def test_a_call_without_a_dtype_gets_advice(notebook):
    found = first(notebook, CAUSE, "pass", "noise = np.random.rand(20_000_000)")
    assert found["advice"] and not found["fixes"]


@pytest.mark.parametrize("cell", ["out = np.zeros(40_000_000)", "out = pixels / 255 - 0.5", "out = pixels.astype(int)"])
def test_quiet_when_float32_would_not_fit(notebook, cell):
    assert CAUSE not in causes(notebook, PIXELS, cell)


def test_it_does_not_lead_when_hidden_memory_is_in_the_way(notebook):
    notebook.ok("import numpy as np\nnp.ones(12_000_000)")
    found = causes(notebook, "pass", "out = np.ones(15_000_000)")
    assert found[0] == "output-cache" and CAUSE in found


FILL = (
    "out = np.zeros((2000, 10_000))\nfor i in range(len(out)):\n    out[i] = 0.2\n"
    "    time.sleep(0.02 * (i * out.itemsize > 11_000))"
)


@pytest.mark.parametrize("cell", [FILL, f"def build():\n{indent(FILL, '    ')}\n    return out\nout = build()"])
def test_zeros_that_the_guard_stops_as_they_are_filled(notebook, plain, cell):
    found = first_when_stopped(notebook, CAUSE, "import time", cell, headroom=115)
    assert "153 MiB as they are filled" in found["summary"]
    fix_and_check(notebook, plain, "dtype=np.float32", "out.dtype == 'float32' and out.min() > 0.19")


@pytest.mark.parametrize(
    ("setup", "cell", "cause"),
    [
        (
            "pass",
            "parts = []\nfor _ in range(2):\n    parts += [np.ones(6_000_000)]\nnp.vstack(parts)",
            "growing-container",
        ),
        ("parts = [np.ones(4_000_000) for _ in range(4)]", "out = np.stack(parts)", "needless-copy"),
    ],
)
def test_it_does_not_lead_when_pieces_are_joined(notebook, setup, cell, cause):
    assert first(notebook, cause, setup, cell, headroom=115)["culprits"] == ["parts"]


# In float32, a total over these 5 million rows is out by several percent.
PHOTOS = "photos = np.full((500, 100, 100, 4), 179, dtype=np.uint8)\n"
SCALED = "before = photos[0].sum()\nX = photos / 255\n"


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("", SCALED + "out = X.mean(axis=(0, 1, 2))"),
        ("", "out = (photos / 255).sum((0, 1, 2))"),
        ("", SCALED + "rows = X.reshape(-1, 4)\nout = np.add.reduce(rows) + np.einsum('ij->j', rows)"),
        ("from numpy import mean as average", SCALED + "out = average(X[:, :, :, :2], axis=(0, 1, 2))"),
        ("def level(images):\n    return images.mean((0, 1, 2))", SCALED + "out = level(X)"),
        ("", SCALED + "level = X.mean((0, 1, 2))\nout = (X[0] - level + 1)[0, 0]"),
    ],
)
def test_sums_of_the_array_stay_right(notebook, plain, setup, cell):
    assert "stay float64" in first(notebook, CAUSE, PHOTOS + setup, cell)["fixes"][0]["note"]
    notebook.fix()
    plain.ok(IMPORTS, PHOTOS + setup, cell)
    assert notebook.value("out.tolist()") == pytest.approx(plain.value("out.tolist()"), rel=1e-6)
    assert "photos[0].sum(d" not in notebook.sources[-1]


@pytest.mark.parametrize("use", ["np.average(X, axis=(0, 1, 2))", "sum(X)", "X = torch.from_numpy(X)\nX.mean()"])
def test_no_fix_where_a_sum_cannot_be_kept_wide(notebook, use):
    assert not first(notebook, CAUSE, PHOTOS, SCALED + use)["fixes"]
