import pytest

from tests.causes.arrays import IMPORTS, causes, first, fix_and_check

CAUSE = "needless-copy"
DATA = "data = np.full((3000, 5000), 2, dtype=np.float32)\n"
LOAD = "def load():\n    return np.full((3000, 5000), 2, dtype=np.float32)\n"
CHECK = "data.reshape(-1).shape == (15_000_000,) and data.min() == data.max() == 2"


@pytest.mark.parametrize(
    ("setup", "cell", "headroom", "written"),
    [
        (DATA, "data = np.array(data, dtype='float32')", 30, "np.asarray(data, dtype='float32')"),
        (DATA, "data = torch.tensor(data)", 30, "torch.as_tensor(data)"),
        (DATA, "data = data.astype(np.float32)", 30, "astype(np.float32, copy=False)"),
        (DATA, "data = data.flatten()", 30, "data.ravel()"),
        (
            LOAD + "def get():\n    raw = load()\n    raw = np.copy(raw)\n    return raw",
            "data = get()",
            90,
            "raw = raw",
        ),
        (LOAD, "data = np.array(np.full((3000, 5000), 2, dtype=np.float32))", 90, "np.asarray(np.full"),
    ],
)
def test_nothing_else_holds_the_original(notebook, plain, setup, cell, headroom, written):
    assert first(notebook, CAUSE, setup, cell, headroom)["fixes"][0]["effect"] == "same-results"
    fix_and_check(notebook, plain, written, CHECK)


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        (DATA, "inputs = torch.tensor(data)"),
        (DATA + "kept = {'first rows': data[:5]}", "data = np.array(data)"),
        (DATA + "def prepare(x):\n    x = np.array(x)\n    return x", "data = prepare(data)"),
    ],
)
def test_an_alias_changes_the_meaning_when_the_original_is_held(notebook, plain, setup, cell):
    assert first(notebook, CAUSE, setup, cell, 30)["fixes"][0]["effect"] == "changes-meaning"
    fix_and_check(notebook, plain, ".as", CHECK)


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        (DATA, "work = data.copy()\nwork[0] = 0"),
        (DATA, "backup = np.array(data)\ndata *= 2"),
        (DATA, "order = data.copy()\nrng.shuffle(order)"),
        (DATA + "data.flags.writeable = False", "data = np.array(data)"),
    ],
)
def test_a_copy_that_is_needed_is_not_removed(notebook, setup, cell):
    assert not first(notebook, CAUSE, setup, cell, 30)["fixes"]


def test_a_conversion_inside_a_library(notebook):
    setup = DATA + "from sklearn.utils import check_array"
    found = first(notebook, CAUSE, setup, "checked = check_array(data, dtype=np.float64)", 15)
    assert "`data` is 57 MiB of float32" in found["summary"] and "converts it to float64: 114 MiB" in found["summary"]


def test_joining_pieces(notebook):
    found = first(notebook, CAUSE, "parts = [np.ones(500_000, int) for _ in range(15)]", "whole = np.stack(parts)", 20)
    assert found["culprits"] == ["parts"]


def test_a_new_array_of_the_same_size_is_no_copy(notebook):
    assert CAUSE not in causes(notebook, DATA, "squares = data * data", 30)


def test_the_original_has_the_values_and_the_order_of_the_copy(notebook, plain):
    setup = "data = np.arange(15_000_000, dtype='i4').reshape(3000, -1).copy()"
    cell, values = "data = data.flatten()\ndata[::2] = 0", "data[::99_991].tolist()"
    assert first(notebook, CAUSE, setup, cell, 30)["fixes"][0]["effect"] == "same-results"
    notebook.fix()
    plain.ok(IMPORTS, setup, cell)
    assert notebook.value(values) == plain.value(values)


def test_a_copy_that_each_pass_of_a_loop_keeps_is_not_removed(notebook):
    cell = "states = []\nfor step in range(2):\n    data = data.copy()\n    data += 1\n    states.append(data)"
    assert not first(notebook, CAUSE, DATA, cell, 30)["fixes"]
