"""Before the user asks, a dry run stops in front of anything that could leave a trace."""

import gc
import sys

import pytest
import torch

from nbmem.diagnose.facts.dry_run.side_effects import Reader, SideEffect
from tests.batches.helpers import WEIGHTS, assert_same_results, diagnose

MODEL = """
import collections, contextlib, functools, io, itertools, logging, math, os, random, time
import numpy as np, torch
import torch.nn.functional as F
from torch import nn

log, counts, tally, ticks = [], {{"calls": 0}}, collections.defaultdict(int), itertools.count()
totals, rng, note, calls = np.zeros(2), random.Random(0), functools.partial(log.append, 1), 0
stream = (index for index in range(9))

def into(items):
    items.append(1)

@contextlib.contextmanager
def noting():
    try:
        yield
    finally:
        log.append(1)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.seen = nn.ModuleList([nn.Linear(2, 2), nn.LayerNorm(2)]), 0

    def forward(self, x):
        global calls
        {}
        return x

net = Net()
state = lambda: repr([log, counts, tally, ticks, totals, rng.getstate(), calls, net.seen, net.training, net])
"""


def run_watched(body, **names):
    scope = {"__name__": "__main__", **names}
    exec(MODEL.format(body.replace("\n", "\n        ")), scope)
    before, rows = scope["state"](), torch.ones(3, 2)
    try:
        with Reader().watching():
            scope["net"](rows)
    finally:
        assert scope["state"]() == before and next(scope["stream"]) == 0
        assert gc.isenabled() and sys.getprofile() is None


@pytest.mark.parametrize(
    "body",
    [
        "log.append(1)",
        "into(log)",
        "alias = log\nalias += [1]",
        "list(map(log.append, [1]))",
        "getattr(log, 'app' + 'end')(1)",
        "note()",
        "counts['calls'] += 1",
        "alias = counts\nalias['calls'] = 1",
        "counts.update(calls=1)",
        "tally[len(x)]",
        "calls += 1",
        "self.seen += 1",
        "setattr(self, 'seen', 1)",
        "object.__setattr__(self, 'seen', 1)",
        "super().__setattr__('seen', 1)",
        "self.eval()",
        "self.layers.append(nn.ReLU())",
        "totals[0] = 1",
        "np.sqrt([4, 4], out=totals)",
        "next(ticks)",
        "next(stream)",
        "rng.random()",
        "open(path, 'w')",
        "io.FileIO(path, 'w')",
        "os.mkdir(path)",
        "path.write_text('x')",
        "torch.save(x, path)",
        "np.save(path, totals)",
        "torch.manual_seed(0)",
        "print(x)",
        "import this",
        "try:\n    print(x)\nexcept:\n    calls = 1",
        "try:\n    print(x)\nfinally:\n    calls = 1",
        "with noting():\n    print(x)",
    ],
)
def test_a_side_effect_is_never_reached(tmp_path, body):
    with pytest.raises(SideEffect):
        run_watched(body, path=tmp_path / "trace")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "body",
    [
        "for layer in self.layers:\n    x = x + layer(x)",
        "x = functools.reduce(lambda rows, layer: layer(rows), self.layers, x)",
        "parts = []\ninto(parts)\nx = torch.stack([x * part for part in parts])",
        "named = {}\nnamed['size'] = 2\nnamed.update(x=x)\nx = named['x']",
        "x = x.clone()\nx += 1\nx[:, 0] = 0\nx = F.relu(x, inplace=True)",
        "x = x / math.sqrt(x.size(-1)) / np.sqrt(2) * counts.get('calls')",
        "with torch.no_grad(), torch.autocast('cpu'):\n    x = nn.Softmax(1)(x).to(next(self.parameters()).device)",
        "assert x.dim() == 2, f'{x.shape}'\nif not self.training:\n    log.append(1)",
        "try:\n    x = x.view(7)\nexcept RuntimeError:\n    x = x.numpy().argmax(1)",
    ],
)
def test_ordinary_code_runs(body):
    run_watched(body)


COUNTING = """\
%%writefile counting.py
from torch import nn
CALLS = []
class Net(nn.Sequential):
    def forward(self, x):
        {}
        return super().forward(x)
"""
IMPORT = "import sys; sys.modules.pop('counting', None); sys.dont_write_bytecode = True\nimport counting"
LOOP = """
for x, y in DataLoader(data, batch_size=4500):
    opt.zero_grad()
    F.cross_entropy(net(x), y).backward()
    opt.step()
"""


@pytest.mark.parametrize(
    "change", ["net = counting.Net(*net)", "net.register_forward_pre_hook(lambda _, x: counting.CALLS.append(len(*x)))"]
)
def test_a_card_does_not_run_a_forward_pass_that_counts(notebook, change):
    finding = diagnose(notebook, COUNTING.format("CALLS.append(len(x))"), IMPORT, change, LOOP)
    assert notebook.value("counting.CALLS") == [4500]
    assert [fix["effect"] for fix in finding["fixes"]] == ["changes-meaning"]


def test_a_harmless_model_in_a_file_is_still_tried(notebook, plain):
    cells = (COUNTING.format("x = x / 2"), IMPORT, "net = counting.Net(*net)", LOOP)
    assert diagnose(notebook, *cells)["fixes"][0]["effect"] == "same-results"
    assert_same_results(notebook, plain, cells, WEIGHTS, run_all=False)


def test_smaller_batches_that_could_not_be_tried_are_not_called_the_same(notebook):
    cell = "with torch.no_grad():\n    out = torch.cat([net(x) for x in X.split(4500)])"
    model = COUNTING.format("print(end=''); x = x - x.mean(0)")
    fix = diagnose(notebook, model, IMPORT, "net = counting.Net(*net)", cell)["fixes"][0]
    assert fix["effect"] == "changes-meaning" and "could not be tried" in fix["note"]


ENGINE = """\
%%writefile engine.py
from torch.utils.data import DataLoader

def make_loader(data, batch_size):
    return DataLoader(data, batch_size=batch_size, shuffle=True)

def train(model, loader, optimizer, loss_of):
    for x, y in loader:
        loss = loss_of(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""


def test_a_smaller_batch_for_a_loop_in_a_file_owns_up_to_more_steps(notebook):
    setup = "import engine\nSIZE = 5003\nloader = engine.make_loader(data, batch_size=SIZE)\nnet.append(nn.Dropout());"
    [fix] = diagnose(notebook, ENGINE, setup, "engine.train(net, loader, opt, nn.CrossEntropyLoss())")["fixes"]
    assert fix["effect"] == "changes-meaning" and "times as many optimizer steps" in fix["note"]
    notebook.fix()


@pytest.mark.parametrize("kind", ["llama", "bert", "t5"])
def test_the_models_of_transformers_are_read_to_their_end(kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, intermediate_size=8, decoder_start_token_id=0, **sizes)
    head = {"llama": "CausalLM", "bert": "SequenceClassification", "t5": "Seq2SeqLM"}[kind]
    model, tokens = getattr(transformers, f"AutoModelFor{head}").from_config(config), torch.ones(2, 4).long()
    model(tokens, **{"decoder_input_ids": tokens} if kind == "t5" else {})
    before = model.config.to_dict()
    with Reader().watching():
        model(tokens, labels=tokens[:, 0] if kind == "bert" else tokens)
    assert model.config.to_dict() == before
