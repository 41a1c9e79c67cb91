import pytest

from tests.causes.arrays import causes, first, fix_and_check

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
