import pytest

# Each layer's weights are 36 MiB.
SETUP = """
import torch
from torch import nn

def stack(layers, **options):
    return nn.Sequential(*[nn.Linear(3072, 3072, bias=False, **options) for _ in range(layers)])
"""


def advice(finding):
    return " ".join(one["text"] for one in finding["advice"])


def test_adds_up_weights_gradients_and_state(notebook):
    notebook.ok(SETUP)
    notebook.limit(200)
    notebook.ok("big = stack(2)\nadam = torch.optim.Adam(big.parameters())")
    finding = notebook.finding("big(torch.ones(1, 3072)).sum().backward()\nadam.step()")
    assert (finding["cause"], finding["culprits"], finding["fixes"]) == ("model-too-large", ["big", "adam"], [])
    assert "weights 72 MiB + gradients 72 MiB + Adam state 144 MiB" in finding["summary"]
    assert "bfloat16: about 180 MiB" in advice(finding)
    assert "Adafactor: about 144 MiB, which fits" in advice(finding)
    assert "(98,304 trained parameters): about 74 MiB, which fits" in advice(finding)


def test_counts_state_that_the_optimizer_has_yet_to_make(notebook):
    notebook.ok(SETUP)
    notebook.limit(160)
    finding = notebook.finding("""
        def train():
            model = stack(3)
            sgd = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            model(torch.ones(1, 3072)).sum().backward()
            sgd.step()
        train()
    """)
    assert (finding["cause"], finding["culprits"][0]) == ("model-too-large", "model")
    assert "SGD state 108 MiB" in finding["summary"]


@pytest.mark.parametrize(
    "cell",
    [
        "giant = stack(30)",
        "class Giant(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.first, self.second = stack(2), nn.Linear(3072, 30720)\ngiant = Giant()",
    ],
    ids=["comprehension", "class"],
)
def test_gives_a_lower_bound_for_a_model_that_is_half_built(notebook, cell):
    notebook.ok(SETUP)
    notebook.limit(130)
    finding = notebook.finding(cell)
    assert (finding["cause"], finding["culprits"][0]) == ("model-too-large", "giant")
    assert "at least" in finding["summary"]


def test_knows_the_whole_size_of_a_model_that_is_moved(notebook):
    notebook.ok(SETUP, "planned = stack(30, device='meta')")
    notebook.limit(130)
    finding = notebook.finding("planned.to_empty(device='cpu')")
    assert (finding["cause"], finding["culprits"][0]) == ("model-too-large", "planned")
    assert "take 1.1 GiB" in finding["summary"]


def test_is_quiet_when_idle_objects_are_in_the_way(notebook):
    notebook.ok(SETUP)
    notebook.limit(200)
    notebook.ok("earlier = torch.ones(35_000_000)")
    assert "model-too-large" not in notebook.causes("model = stack(3)")


def test_is_quiet_when_activations_are_the_trouble(notebook):
    notebook.ok(SETUP)
    notebook.limit(200)
    notebook.ok("model = stack(1)\nadam = torch.optim.Adam(model.parameters())")
    cell = "model(torch.ones(1, 3072).expand(30_000, -1)).sum().backward()\nadam.step()"
    assert "model-too-large" not in notebook.causes(cell)
