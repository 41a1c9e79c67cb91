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


# As bitsandbytes leaves a layer: two weights to a byte, in one column, with the real shape in `quant_state`.
FOUR_BITS = """
from types import SimpleNamespace
for layer in planned:
    shape = layer.weight.shape
    layer.weight = nn.Parameter(torch.empty(shape.numel() // 2, 1, dtype=torch.uint8, device="meta"), False)
    layer.weight.quant_state = SimpleNamespace(shape=shape)
"""
EIGHT_BITS = "for layer in planned:\n    layer.weight = nn.Parameter(layer.weight.to(torch.int8), False)"


@pytest.mark.parametrize(("quantising", "bits"), [(FOUR_BITS, 4), (EIGHT_BITS, 8)], ids=["4 bits", "8 bits"])
def test_knows_weights_that_are_quantised_already(notebook, quantising, bits):
    notebook.ok(SETUP, "planned = nn.Sequential(nn.Linear(3072, 64 * 3072, False, 'meta'))", quantising)
    notebook.limit(130)
    finding = notebook.finding("planned.to_empty(device='cpu')")
    assert f"The {64 * 3072**2:,} parameters of `planned` alone take {72 * bits} MiB" in finding["summary"]
    assert f"quantised to {bits} bits already" in advice(finding)
    assert ("to 4 bits in place of 8" in advice(finding), "to 8 bits they" in advice(finding)) == (bits == 8, False)


def test_gradients_and_optimizer_state_are_no_growth(notebook):
    notebook.ok(
        "import torch\nnet = torch.nn.Sequential(*(torch.nn.Linear(2000, 2000) for _ in range(6)))",
        "net.optimizer = torch.optim.Adam(net.parameters())",
    )
    notebook.limit(200)
    loop = "for _ in range(3):\n    net(torch.ones(2000)).sum().backward()\n    net.optimizer.step()"
    assert notebook.causes(loop)[0] == "model-too-large"
