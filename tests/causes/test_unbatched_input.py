import pytest

from tests.kernel import NUMPY

# The hidden layer for all the rows is 188 MiB.
SETUP = """
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.norm, self.head = nn.Linear(6, 2048), nn.BatchNorm1d(2048), nn.Linear(2048, 3)

    def forward(self, x, shift=0):
        x = x.view(x.size(0), -1) + shift
        return F.log_softmax(self.head(F.relu(self.norm(self.hidden(x)))), dim=1)

net = Net().eval()
data = {"test": torch.randn(24_001, 2, 3)}
X, offsets = data["test"], torch.randn(24_001, 1)
"""
ROOM = 140

SHAPES = {
    "in a function, with gradients on": (
        "def classify(model, inputs):\n    return model(inputs.to('cpu')).argmax(1)\nresult = classify(net, X)",
        "torch.cat([model(rows.to('cpu')).argmax(1) for rows in inputs.split(",
    ),
    "two inputs": (
        "with torch.inference_mode():\n    result = net(data['test'] / 2, shift=offsets)",
        "for rows, offsets_rows in zip((data['test'] / 2).split(",
    ),
    "a dict of inputs": (
        "given = {'x': X, 'shift': offsets}\nwith torch.no_grad():\n    result = net(**given)",
        "net(**{key: rows[start:start + ",
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_runs_the_model_on_slices_with_the_same_results(notebook, plain, shape):
    cell, written = SHAPES[shape]
    notebook.ok(SETUP)
    notebook.limit(ROOM)
    finding = notebook.finding(cell)
    assert (finding["cause"], finding["fixes"][0]["effect"]) == ("unbatched-input", "same-results")
    assert "24,001 rows" in finding["summary"]
    notebook.fix()
    assert written in notebook.sources[-1]
    sample = "[len(result), *result[::500].flatten().tolist()]"
    plain.ok(SETUP, cell)
    assert notebook.value(sample) == pytest.approx(plain.value(sample), abs=1e-5)
    plain.ok(*notebook.sources)
    assert notebook.value(sample) == plain.value(sample)


def test_leaves_room_for_a_later_layer_that_is_wider_and_owns_up_to_dropout(notebook):
    layers = "nn.Linear(6, 6144), nn.Linear(6144, 1), nn.Linear(1, 8192), nn.Dropout(), nn.Linear(8192, 1)"
    notebook.ok(SETUP, f"net = nn.Sequential(nn.Flatten(), {layers}).requires_grad_(False)")
    notebook.limit(250)
    finding = notebook.finding("result = net(X[:13_000])")
    assert "32 KiB a row" in finding["summary"]
    assert finding["fixes"][0]["effect"] == "changes-numerics"
    notebook.fix()


@pytest.mark.parametrize(
    ("change", "cell", "reason"),
    [
        ("net.train().requires_grad_(False)", "net(X)", "BatchNorm takes statistics"),
        (
            "class Centred(Net):\n    def forward(self, x):\n"
            "        return self.hidden((x - x.mean(0)).flatten(1))[:, :3]\n"
            "net = Centred().eval().requires_grad_(False)",
            "net(X).argmax(1)",
            "depends on the other rows",
        ),
        (
            "class Scaled(Net):\n    def forward(self, x):\n        if x.max() > 100:\n            x = x / 255\n"
            "        return self.hidden(x.flatten(1))[:, :3]\nnet = Scaled().eval().requires_grad_(False)",
            "net(X).argmax(1)",
            "depends on the other rows",
        ),
        ("pass", "net(X).sum().backward()", "mini-batches"),
    ],
    ids=["batch statistics", "a mean over the rows", "a branch on all the rows", "training"],
)
def test_only_advises_where_slices_would_differ(notebook, change, cell, reason):
    notebook.ok(SETUP, change)
    notebook.limit(ROOM)
    (finding,) = [one for one in notebook.fail(cell)["findings"] if one["cause"] == "unbatched-input"]
    assert not finding["fixes"]
    assert reason in finding["advice"][0]["text"]


@pytest.mark.parametrize("batches", ["X.split(24_000)", "torch.utils.data.DataLoader(X, batch_size=30_000)"])
def test_a_batch_is_not_a_whole_dataset(notebook, batches):
    notebook.ok(SETUP, "net.requires_grad_(False);")
    notebook.limit(ROOM)
    assert "unbatched-input" not in notebook.causes(f"for x in {batches}:\n    net(x)")


def test_advises_slices_for_numpy(notebook):
    notebook.ok(NUMPY, "points, W = np.ones((30_000, 8)), np.ones((8, 1000))")
    notebook.limit(ROOM)
    finding = notebook.finding("def layer(x):\n    return np.tanh(x @ W)\nhidden = layer(points)")
    assert (finding["cause"], finding["culprits"]) == ("unbatched-input", ["points"])
    assert "points[start:start + " in finding["advice"][0]["code"]


def test_advises_slices_for_scikit_learn(notebook):
    notebook.ok(
        NUMPY,
        "from sklearn.neural_network import MLPRegressor\npoints = np.ones((30_000, 8))",
        "mlp = MLPRegressor(hidden_layer_sizes=[1000]).partial_fit(points[:4], np.ones(4))",
    )
    notebook.limit(ROOM)
    finding = notebook.finding("guesses = mlp.predict(points)")
    assert (finding["cause"], finding["culprits"]) == ("unbatched-input", ["points"])
    assert notebook.value(f"len(eval({finding['advice'][0]['code']!r}))") == 30_000


def test_advises_batches_for_keras_and_a_tensorflow_session(start_kernel):
    kernel = start_kernel(env={"TF_ENABLE_ONEDNN_OPTS": "0"})
    kernel.ok("""
        %load_ext nbmem
        import numpy as np, tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        points = np.ones((50_000, 8), "float32")
        dense = tf.keras.Sequential([tf.keras.layers.Dense(4096)])
        dense(points[:2])
        with tf.Graph().as_default():
            letters = tf.compat.v1.placeholder(tf.float32, (None, 500, 2000))
            level, session = tf.reduce_mean(letters), tf.compat.v1.Session()
        texts = [[np.zeros(2000, "float32")] * 500] * 200
        session.run(level, {letters: texts[:1]})
    """)
    kernel.limit(300)
    finding = kernel.fail("codes = dense(points)")["findings"][0]
    assert (finding["cause"], finding["culprits"]) == ("unbatched-input", ["points"])
    assert finding["advice"][0]["code"].startswith("dense.predict(points, batch_size=")
    finding = kernel.fail("feeds = {letters: texts}\nsession.run(level, feeds)")["findings"][0]
    assert (finding["cause"], finding["culprits"]) == ("unbatched-input", ["texts", "letters"])
    assert "nested lists into a (200, 500, 2000) float32 array of 763 MiB" in finding["summary"]


TALKING = """
class Talking(Net):
    def forward(self, x):
        print(len(x))
        {}
        return super().forward(x)

seen, net = [], Talking().eval().requires_grad_(False)
"""


def test_a_model_that_may_not_run_unasked_is_tried_once_the_fix_is_asked_for(notebook, plain):
    cells = (SETUP, TALKING.format("pass"), "def classify(model, rows):\n    return model(rows / 2)")
    notebook.ok(*cells)
    notebook.limit(ROOM)
    fix = notebook.finding("result = classify(net, X)")["fixes"][0]
    assert fix["effect"] == "same-results" and "take the fix back" in fix["steps"][2]
    notebook.fix()
    plain.ok(*cells, "result = classify(net, X)")
    sample = "result[::500].flatten().tolist()"
    assert notebook.value(sample) == pytest.approx(plain.value(sample), abs=1e-5)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x = x - x.mean(0)", "depends on the other rows"),
        ("seen.append(len(x))", "updates a count"),
        ("x = x + torch.rand_like(x)", "random numbers"),
    ],
)
def test_the_fix_is_taken_back_if_that_trial_fails(notebook, line, reason):
    notebook.ok(SETUP, TALKING.format(line))
    notebook.limit(ROOM)
    notebook.fail("result = net(X)")
    before = notebook.value("seen"), notebook.sources
    error = notebook.kernel.run("%nbmem fix").error
    assert "taken back" in error and reason in error
    assert (notebook.value("seen"), notebook.sources) == before
