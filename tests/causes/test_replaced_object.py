import pytest

from tests.causes.arrays import causes, first

CAUSE = "replaced-object"
LOAD = "data = np.full(15_000_000, {value}.0)"
MODEL = "model = nn.Linear(6000, 5000)\noptimizer = torch.optim.SGD(model.parameters(), lr=0.1)"


def test_the_old_value_is_moved_and_the_new_one_takes_its_name(notebook):
    found = first(notebook, CAUSE, LOAD.format(value=1), LOAD.format(value=2), 60)
    assert found["summary"].startswith("The old value of `data` holds 114 MiB")
    assert [fix["effect"] for fix in found["fixes"]] == ["same-results", "discards-data"]
    notebook.fix()
    assert notebook.value("data[-1]") == 2


def test_what_shares_the_old_value_is_named_with_it(notebook):
    assert first(notebook, CAUSE, MODEL, MODEL, 60)["culprits"][:2] == ["model", "optimizer"]


@pytest.mark.parametrize("cell", ["data = data + 1", "first = data[0]\ndata = np.cumsum(data)"])
def test_a_value_that_the_cell_reads_is_not_replaced(notebook, cell):
    assert CAUSE not in causes(notebook, LOAD.format(value=1), cell, 60)
