"""Other names, aliases and comments change no finding, and neither does a trip through the JSON report."""

import json
import random

import pytest

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.ranking import judge
from tests.respelling import respelt

IMPORTS = "import numpy\nimport pandas\nimport torch\nfrom torch import nn\nfrom torch.nn import functional"
NET = """
net = nn.Sequential(nn.Linear(16, 2000), nn.ReLU(), nn.Linear(2000, 2000), nn.ReLU(), nn.Linear(2000, 1))
inputs, targets = torch.ones(12_000, 16), torch.ones(12_000, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
net(inputs[:2]).sum().backward()
"""
NOTEBOOKS = {
    "accidental-broadcast": (
        "guess, truth = torch.ones(9000, 1), torch.ones(9000)",
        "error = functional.mse_loss(guess, truth)",
    ),
    "batch-too-large": (
        NET,
        """
        size = 12_000
        for start in range(0, len(inputs), size):
            optimizer.zero_grad()
            loss = functional.mse_loss(net(inputs[start : start + size]), targets[start : start + size])
            loss.backward()
            optimizer.step()
        """,
    ),
    "missing-no-grad": (
        NET,
        """
        history = []
        for step in range(100):
            history.append(functional.mse_loss(net(inputs[:500]), targets[:500]))
        """,
    ),
    "unbatched-input": (NET, "with torch.no_grad():\n    scores = net(inputs)"),
    "growing-container": ("tiles = []", "for step in range(100):\n    tiles.append(numpy.ones(2_000_000))"),
    "needless-copy": ("data = numpy.ones(20_000_000, int)", "data = numpy.array(data)"),
    "pairwise-matrix": ("points = torch.ones(9000, 3)", "apart = torch.cdist(points, points)"),
    "idle-objects": ("earlier = numpy.ones(20_000_000, int)", "later = numpy.ones(18_000_000, int)"),
    "join-explosion": (
        "left = pandas.DataFrame({'key': numpy.zeros(9000, int)})\nright = left.copy()",
        "joined = pandas.merge(left, right, on='key')",
    ),
    "call-workspace": ("wide = numpy.ones((20, 9000))", "parts = numpy.linalg.svd(wide)"),
}

pytestmark = pytest.mark.cells_only("these have a second run of their own")


def fail(notebook, cause):
    setup, cell = NOTEBOOKS[cause]
    notebook.ok(IMPORTS, setup)
    notebook.limit(120)
    incident = notebook.fail(cell)
    assert incident["findings"][0]["cause"] == cause
    return incident["findings"]


def outline(findings, names):
    """What must not depend on spelling. Culprits that are expressions are left out."""
    return [
        (
            finding["cause"],
            [names.get(name, name) for name in finding["culprits"] if name.isidentifier()],
            [fix["effect"] for fix in finding["fixes"]],
        )
        for finding in findings
    ]


@pytest.mark.parametrize("cause", NOTEBOOKS)
def test_names_aliases_and_comments_change_nothing(notebook, cause):
    findings, names = fail(notebook, cause), {}

    def rewrite(cells):
        cells, new = respelt(cells, random.Random(cause))
        names.update(new)
        return cells

    again = notebook.fail_again(rewrite)["findings"]
    assert outline(again, {}) == outline(findings, names)


@pytest.mark.parametrize("cause", NOTEBOOKS)
def test_the_facts_of_a_report_give_its_findings_without_a_kernel(notebook, tmp_path, cause):
    fail(notebook, cause)
    notebook.ok(f"%nbmem report {tmp_path / 'report.json'}")
    report = json.loads((tmp_path / "report.json").read_text())
    judged = [(one.cause, one.summary, list(one.culprits)) for one in judge(Facts.from_dict(report["facts"]))]
    assert judged == [(one["cause"], one["summary"], one["culprits"]) for one in report["incident"]["findings"]]
