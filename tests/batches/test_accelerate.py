"""Loops of the user's own, over what `accelerator.prepare` returns."""

import pytest

from tests.batches.helpers import WEIGHTS, assert_same_results, diagnose

ACCELERATOR = "from accelerate import Accelerator\naccelerator = Accelerator(cpu=True)"
LOOP = """
for x, y in loader:
    opt.zero_grad()
    loss = F.cross_entropy(net(x), y)
    accelerator.backward(loss)
    opt.step()
"""


@pytest.mark.parametrize(
    "preparing",
    [
        "loader = DataLoader(data, batch_size=4500)\nloader = accelerator.prepare(loader)",
        "loader = DataLoader(data, batch_size=4500)\nnet, opt, loader = accelerator.prepare(net, opt, loader)",
        "loader = accelerator.prepare(DataLoader(data, batch_size=4500))",
    ],
    ids=["alone", "with the model", "inline"],
)
def test_a_prepared_loader_gets_smaller_batches(notebook, preparing):
    finding = diagnose(notebook, ACCELERATOR, preparing, LOOP)
    assert finding["culprits"] == ["loader", "4500"]
    notebook.fix(next(n for n, fix in enumerate(finding["fixes"], 1) if fix["title"].startswith("Lower")))
    size = notebook.value("len(next(iter(loader))[0])")
    assert size < 4500 and notebook.sources[-2] == preparing.replace("4500", str(size))
    notebook.ok("%nbmem undo")
    assert notebook.value("loader.total_batch_size") == 4500


def test_a_prepared_loop_accumulates_to_the_same_weights(notebook, plain):
    cells = [
        ACCELERATOR,
        "given = DataLoader(data, 4500)\nnet, opt, loader = accelerator.prepare(net, opt, given)",
        LOOP,
    ]
    assert diagnose(notebook, *cells)["fixes"][0]["effect"] == "same-results"
    assert_same_results(notebook, plain, cells, WEIGHTS)
