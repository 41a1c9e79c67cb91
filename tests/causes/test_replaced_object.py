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


@pytest.mark.parametrize(
    "cell", ["other = np.arange(15_000_000)\nif other[0]:\n    data = None", "data = np.arange(60_000_000)"]
)
@pytest.mark.cells_only("a function's result always replaces the caller's variable")
def test_an_assignment_that_may_not_happen_or_would_not_fit_anyway(notebook, cell):
    assert CAUSE not in causes(notebook, LOAD.format(value=1), cell, 60)


@pytest.mark.cells_only("only the notebook's own variables are replaced objects")
def test_each_step_of_a_loop_replaces_the_last(notebook):
    found = first(notebook, CAUSE, "pass", "for step in range(3):\n    data = np.arange(15_000_000)", 170)
    assert (found["fixes"], found["advice"][0]["code"]) == ([], "del data")
