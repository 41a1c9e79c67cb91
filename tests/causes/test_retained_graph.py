import pytest

# One step's graph saves 34 MiB.
SETUP = """
import torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 4096), nn.ReLU(inplace=True), nn.Linear(4096, 1))
batches = [(torch.randn(2200, 4), torch.randn(2200, 1)) for _ in range(7)]
sgd = torch.optim.SGD(net.parameters(), lr=1e-5)
"""
ROOM = 160

SHAPES = {
    "sum": (
        "total = 0\nfor x, y in batches:\n    loss = (net(x) - y).square().mean()\n"
        "    total = total + loss * len(x)\nresult = float(total)",
        "total",
        "total + loss.detach() * len(x)",
    ),
    "records in a dict": (
        """
        def predict():
            log = {"rows": []}
            for index, (x, _) in enumerate(batches):
                log["rows"].append({"index": index, "mean": net(x).mean()})
            return [float(row["mean"]) for row in log["rows"]]
        result = predict()
        """,
        'log["rows"]',
        "net(x).mean().detach()}",
    ),
    "meter": (
        """
        class Meter:
            total = 0
            def update(self, value, count):
                self.total += value * count
        meter = Meter()
        for x, y in batches:
            loss = (net(x) - y).square().mean()
            meter.update(loss, len(x))
        result = float(meter.total)
        """,
        "meter",
        "meter.update(loss.detach(), len(x))",
    ),
}


def fix_number(incident, cause):
    return 1 + [finding["cause"] for finding in incident["findings"] for _ in finding["fixes"]].index(cause)


@pytest.mark.parametrize("shape", SHAPES)
def test_detaches_what_is_kept_with_the_same_results(notebook, plain, shape):
    cell, name, written = SHAPES[shape]
    notebook.ok(SETUP)
    notebook.limit(ROOM)
    incident = notebook.fail(cell)
    first, second = incident["findings"][:2]
    assert (first["cause"], second["cause"]) == ("missing-no-grad", "retained-graph")
    assert name in second["culprits"] and second["fixes"][0]["effect"] == "same-results"
    notebook.fix(fix_number(incident, "retained-graph"))
    assert written in notebook.sources[-1]
    plain.ok(SETUP, cell)
    assert notebook.value("result") == plain.value("result")
    plain.ok(*notebook.sources)
    assert notebook.value("result") == plain.value("result")


def test_leads_in_a_training_loop_whose_graphs_outlive_the_backward_pass(notebook):
    notebook.ok(SETUP)
    notebook.limit(ROOM + 60)
    finding = notebook.finding("""
        losses = []
        for x, y in batches:
            loss = (net(x) - y).square().mean()
            loss.backward(retain_graph=True)
            losses.append(loss)
    """)
    assert (finding["cause"], finding["culprits"]) == ("retained-graph", ["losses"])
    notebook.fix()
    assert notebook.value("len(losses)") == 7


def test_does_not_detach_a_sum_that_is_differentiated(notebook):
    notebook.ok(SETUP)
    notebook.limit(ROOM)
    finding = notebook.finding("total = 0\nfor x, y in batches:\n    total += net(x).mean()\ntotal.backward()")
    assert (finding["cause"], finding["fixes"]) == ("retained-graph", [])
    assert "each step's share" in finding["advice"][0]["text"]


def test_outputs_whose_graphs_are_freed_are_a_growing_container(notebook):
    notebook.ok(SETUP, "net = nn.Linear(4, 4096)")
    notebook.limit(ROOM + 60)
    causes = notebook.causes("""
        outputs, total = [], 0
        for x, _ in batches:
            out = net(x)
            loss = out.sum()
            loss.backward()
            total += loss
            outputs.append(out)
    """)
    assert causes[0] == "growing-container"
    assert not {"retained-graph", "missing-no-grad"} & set(causes)


RECURRENT = """
def rnn(x, state):
    hidden = (net[0](x) if state is None else net[0](x).add_(state[0])).tanh_()
    return hidden.mean(), (hidden,)
"""


def test_a_recurrent_state_is_named_where_nothing_is_trained(notebook):
    notebook.ok(SETUP, RECURRENT)
    notebook.limit(ROOM)
    findings = notebook.fail("state = None\nfor x, _ in batches:\n    out, state = rnn(x, state)")["findings"]
    assert [(one["cause"], one["culprits"][0]) for one in findings[:2]] == [
        ("missing-no-grad", "state"),
        ("retained-graph", "state"),
    ]


def test_a_recurrent_state_that_is_never_detached_in_training(notebook):
    notebook.ok(SETUP)
    notebook.limit(ROOM + 60)
    finding = notebook.finding("""
        hidden = torch.zeros(1)
        for x, _ in batches:
            hidden = torch.tanh(hidden + net[0](x))
            hidden.mean().backward(retain_graph=True)
    """)
    assert (finding["cause"], finding["culprits"]) == ("retained-graph", ["hidden"])
    assert finding["advice"][0]["code"] == "hidden = hidden.detach()"


def test_a_loop_over_layers_carries_no_state(notebook):
    notebook.ok(SETUP, "layers = [nn.Tanh()] * 9")
    notebook.limit(ROOM)
    cell = "x = net[0](batches[0][0])\nfor layer in layers:\n    x = layer(x)\nx.sum().backward()"
    assert "retained-graph" not in notebook.causes(cell)
