from tests.causes.arrays import causes, first

CAUSE = "activations"
MODEL = """
model = nn.Sequential(nn.Embedding(50, 256), *(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(24)))
tokens = torch.randint(50, (1, 16_000))
model(tokens[:, :8]).sum().backward()
"""


def test_one_long_sequence(notebook):
    found = first(notebook, CAUSE, MODEL, "model(tokens).square().mean().backward()", 200)
    assert found["summary"].startswith("One sequence of 16,000 tokens") and found["culprits"][0] == "model"
    assert found["summary"].endswith("The batch is 1 already.")


def test_a_pass_that_saves_nothing_is_not_blamed_for_it(notebook):
    assert CAUSE not in causes(notebook, MODEL, "with torch.no_grad():\n    states = model(tokens)", 20)
