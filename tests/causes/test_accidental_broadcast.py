import pytest

from tests.causes.arrays import causes, findings, first, fix_and_check

CAUSE = "accidental-broadcast"
TORCH = "x, y, net = torch.randn(9000, 3), torch.randn(9000), nn.Linear(3, 1)\nright = (net(x)[:, 0] - y).detach()\n"
NUMPY = "X, w = rng.random((9000, 3)), np.ones((3, 1))\ny = X @ [1.0, 2.0, 3.0]\nright = (X @ w)[:, 0] - y\n"
MSE = "abs(float(mse) - float((right ** 2).mean())) < 1e-5"

CASES = {
    "unnamed operand": (TORCH, "mse = ((net(x) - y) ** 2).mean()", "net(x).squeeze(1) - y", MSE),
    "column on the right": (TORCH, "t = y[:, None]\nmse = F.mse_loss(net(x).flatten(), target=t)", "t.squeeze(1)", MSE),
    "loss module": (TORCH, "%%time\nmse = nn.MSELoss()(net(x), y.float())", "net(x).squeeze(1)", MSE),
    "function that others call": (
        TORCH + "def score(a, b):\n    return ((a - b) ** 2).mean()",
        "mse = score(net(x), y)",
        "a.reshape(b.shape) - b",
        MSE + " and score(y[:9, None], y[:9, None]) == 0",
    ),
    "method": (
        NUMPY + "class Fit:\n    def __init__(self): self.y = y\n    def error(self, p): return np.subtract(p, self.y)",
        "mse = (Fit().error(X @ w) ** 2).mean()",
        "p.squeeze(1)",
        MSE,
    ),
    "pandas column": (
        NUMPY + "table = pd.DataFrame({'price': y})\nguess = X @ w",
        "mse = np.mean((table['price'].values - guess) ** 2)",
        "guess.squeeze(1)",
        MSE,
    ),
    "labels reshaped in an earlier cell": (
        "labels = rng.integers(0, 2, 20_000)\nlabels = labels.reshape(-1, 1)\nguess = labels[:, 0].copy()",
        "accuracy = (guess == labels).mean()",
        "labels.squeeze(1)",
        "accuracy == 1",
    ),
    "twice in one statement": (
        "p, t = np.full((9000, 1), 0.8), np.arange(9000) % 2",
        "loss = -(t * np.log(p) + (1 - t) * np.log(1 - p)).mean()",
        "np.log(1 - p).squeeze(1)",
        "abs(loss + np.log(0.16) / 2) < 1e-9",
    ),
    "the weights are a column": (
        NUMPY,
        "for _ in range(400):\n    error = X @ w - y\n    w -= X.T @ error / len(X)",
        "X @ w - y.reshape(-1, 1)",
        "w.shape == (3, 1) and np.allclose(w[:, 0], [1, 2, 3], atol=1e-3)",
    ),
    "masks with a channel": (
        "out, masks = torch.ones(100, 1, 64, 64), torch.ones(100, 64, 64)",
        "overlap = (out * masks).sum()",
        "out.squeeze(1) * masks",
        "overlap == 100 * 64 * 64",
    ),
}
ONE_STEP_LATER = {
    "same statement": "mse = (net(x) - y).pow(2).mean()",
    "next statement": "pred = net(x)\nerror = pred - y\nmse = (error ** 2).mean()",
    "under no_grad": "with torch.no_grad():\n    error = net(x) - y\n    mse = (error ** 2).mean()",
    "in a function": "def test():\n    error = net(x) - y\n    return (error ** 2).mean()\nmse = test()",
}


@pytest.mark.parametrize("case", CASES)
def test_the_fix_gives_the_right_value(notebook, plain, case):
    setup, cell, written, check = CASES[case]
    assert first(notebook, CAUSE, setup, cell)["fixes"][0]["effect"] == "changes-meaning"
    fix_and_check(notebook, plain, written, check)


@pytest.mark.parametrize("case", ONE_STEP_LATER)
def test_the_broadcast_fits_and_the_next_step_does_not(notebook, plain, case):
    setup = TORCH.replace("9000", "4000")
    first(notebook, CAUSE, setup, ONE_STEP_LATER[case], headroom=100)
    fix_and_check(notebook, plain, " - y", MSE)


def test_it_gives_the_arithmetic_and_silences_idle_objects(notebook):
    [found] = findings(notebook, NUMPY + "idle = np.ones(10_000_000)\nguess = X @ w", "error = guess - y")
    assert "`guess` is (9000, 1) and `y` is (9000,), so they broadcast to 9,000 × 9,000: 618 MiB" in found["summary"]


def test_an_input_that_was_overwritten_gets_advice(notebook):
    setup = NUMPY.replace("9000", "3000") + "guess = X @ w"
    found = first(notebook, CAUSE, setup, "error = guess - y\nguess = guess * 2\nsquares = error ** 2")
    assert found["advice"] and not found["fixes"]


@pytest.mark.parametrize(
    "cell",
    [
        "auc = (y[:, None] > y).mean()",
        "rows = y[:, None]\ngaps = rows - y",
        "norms = (X ** 2).sum(1, keepdims=True)\nd = norms + (X ** 2).sum(1) - 2 * X @ X.T",
        "guess = X @ w\nnearest = np.abs(guess - y).argmin(axis=1)",
    ],
)
def test_pairs_on_purpose_are_no_accident(notebook, cell):
    found = causes(notebook, NUMPY, cell, headroom=60)
    assert found[0] == "pairwise-matrix" and CAUSE not in found


def test_a_square_matrix_with_no_name_is_no_column(notebook):
    setup = "means = np.ones(3000)\ndef kernel(): return np.ones((3000, 3000), dtype=np.float32)"
    assert CAUSE not in causes(notebook, setup, "centred = kernel() - means", headroom=90)


@pytest.mark.parametrize(("width", "output"), [(3000, "net(x)[:, 0]"), (3000, "net(x).view(-1)"), (12_000, "flat(x)")])
def test_a_layer_whose_size_happens_to_fit_a_broadcast_is_none(notebook, width, output):
    setup = f"""
        x, y = torch.randn(3000, 3), torch.randn(3000)
        net = nn.Sequential(nn.Linear(3, {width}), nn.ReLU(), nn.Linear({width}, 1))
        flat = nn.Sequential(net, nn.Flatten(0))
    """
    cell = f"loss = F.mse_loss({output}, y)\nloss.backward()"
    assert CAUSE not in causes(notebook, setup, cell, headroom=int(2.4 * 3000 * width * 4) >> 20)


def test_a_size_that_cuda_has_rounded(notebook):
    setup = """
        x, y, net = torch.randn(300_000, 2), torch.randn(300_000), nn.Linear(2, 1)
        class FullCard(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                if "sub" in function.__name__:
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 335.28 GiB.")
                return function(*args, **(kwargs or {}))
    """
    found = first(notebook, CAUSE, setup, "with FullCard():\n    mse = ((net(x) - y) ** 2).mean()")
    assert "`net(x)` is (300000, 1)" in found["summary"]
