"""What the tests of `batch-too-large` share: a model whose rows are dear, and ways to check a fix."""

from textwrap import dedent

import pytest

from tests.kernel import TORCH

HEADROOM = 120
IMPORTS = TORCH + "import torch.nn.functional as F\n"
# A row takes 48 KiB in training and 32 KiB in inference, so 4,500 do not fit either way.
SETUP = """\
torch.manual_seed(1)
X, Y = torch.randn(5003, 6), torch.randint(3, (5003,))
net = nn.Sequential(nn.Linear(6, 4096), nn.ReLU(), nn.Linear(4096, 3))
opt = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
data = TensorDataset(X, Y)
"""
WEIGHTS = "net[-1].weight[:, :40].flatten().tolist() + net[0].weight[:8].flatten().tolist()"


def tidied(cells):
    return [dedent(cell).strip("\n") for cell in cells]


def fail(notebook, *cells, headroom=HEADROOM):
    """Run the usual first cells and these, the last of which must run out of memory. Returns the incident."""
    *earlier, last = tidied(cells)
    notebook.ok(IMPORTS, SETUP, *earlier)
    notebook.limit(headroom)
    return notebook.fail(last)


def diagnose(notebook, *cells, **options):
    finding = fail(notebook, *cells, **options)["findings"][0]
    assert finding["cause"] == "batch-too-large", finding["summary"]
    return finding


def assert_same_results(notebook, plain, cells, expression, run_all=True):
    """After the fix, and after Run All without nbmem, the expression is what the cells give with no limit."""
    notebook.fix()
    fixed = notebook.value(expression)
    plain.ok(IMPORTS, SETUP, *tidied(cells))
    expected = pytest.approx(plain.value(expression), rel=2e-4, abs=2e-6)
    assert fixed == expected
    if run_all:
        plain.ok("%reset -f")
        plain.limit(HEADROOM + 20)
        plain.ok(*notebook.sources)
        assert plain.value(expression) == expected
