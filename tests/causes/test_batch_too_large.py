"""Tracing a batch size to where it is written, lowering it, and keeping quiet when the batch is not the reason."""

import re

import pytest

from nbmem.probes.heap import RESERVE
from nbmem.units import MIB
from tests.batches.helpers import HEADROOM, IMPORTS, SETUP, assert_same_results, diagnose, fail, tidied

OVER_LOADER = """
with torch.no_grad():
    out = torch.cat([net(x) for x, _ in {}])
"""

# The cells, the culprits, and the line that holds the new size afterwards.
PLACES = {
    "a literal, twice": (
        """
        parts = []
        with torch.no_grad():
            for i in range(0, len(X), 4500):
                parts.append(net(X[i:i + 4500]))
        out = torch.cat(parts)
        """,
        ["4500"],
        "parts.append(net(X[i:i + N]))",
    ),
    "a variable, with a count worked out from it": (
        "bs = 4500  # rows\ncount = -(-len(X) // bs)",
        """
        parts = []
        for i in range(count):
            with torch.no_grad():
                parts.append(net(X[i * bs : (i + 1) * bs]))
        out = torch.cat(parts)
        """,
        ["bs", "4500"],
        "bs = N  # rows",
    ),
    "a variable that moves a cursor": (
        "stride = 4500",
        """
        parts, at = [], 0
        with torch.no_grad():
            while at < len(X):
                parts.append(net(X[at : at + stride]))
                at += stride
        out = torch.cat(parts)
        """,
        ["stride", "4500"],
        "stride = N",
    ),
    "a default argument": (
        """
        @torch.no_grad()
        def predict(rows, step=4500):
            return torch.cat([net(chunk) for chunk in torch.split(rows, step)])
        """,
        "out = predict(X)",
        ["step", "4500"],
        "def predict(rows, step=N):",
    ),
    "a dataclass field, through a parameter and a generator": (
        """
        from dataclasses import dataclass

        @dataclass
        class Options:
            rate: float = 0.1
            rows: int = 4500

        options = Options()

        def batches(array, n):
            for i in range(0, len(array), n):
                yield array[i:i + n]

        @torch.no_grad()
        def predict(given):
            parts = []
            for x in batches(X, given.rows):
                parts.append(net(x))
            return torch.cat(parts)
        """,
        "out = predict(options)",
        ["options.rows", "4500"],
        "rows: int = N",
    ),
    "an attribute that a constructor set": (
        """
        class Scorer:
            def __init__(self, size):
                self.size = size

            @torch.inference_mode()
            def score(self):
                return torch.cat([net(x) for x in X.split(self.size)])

        LIMITS = dict(scoring=4500)
        scorer = Scorer(LIMITS["scoring"])
        """,
        "out = scorer.score()",
        ["LIMITS['scoring']", "scorer.size", "4500"],
        "LIMITS = dict(scoring=N)",
    ),
    "a loader from a factory that makes two": (
        """
        def make(rows, batch_size=4500):
            return DataLoader(rows, batch_size)

        other = make(data)
        test_loader = make(data)
        """,
        OVER_LOADER.format("test_loader"),
        ["test_loader", "batch_size", "4500"],
        "test_loader = make(data, batch_size=N)",
    ),
    "a constant that two loaders share": (
        'BATCH = 4500\nloaders = {\n"train": DataLoader(data, BATCH),\n"test": DataLoader(data, batch_size=BATCH),\n}',
        OVER_LOADER.format('loaders["test"]'),
        ["loaders['test']", "BATCH", "4500"],
        '"test": DataLoader(data, batch_size=N),',
    ),
    "a setting from outside the source, and a short batch": (
        "import json\nconfig = json.loads('{\"size\": 6000}')",
        """
        parts = []
        with torch.no_grad():
            for i in range(0, len(X), config["size"]):
                scores = net(X[i:i + config["size"]])
                parts.append(scores)
        out = torch.cat(parts)
        """,
        ["config['size']", "6000"],
        "config['size'] = N",
    ),
    "batches that an earlier cell cut": (
        "chunks = X.split(4500)",
        "with torch.no_grad():\n    out = torch.cat([net(chunk) for chunk in chunks])",
        ["4500"],
        "chunks = X.split(N)",
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_size_is_lowered_where_it_is_written(notebook, plain, place):
    *cells, culprits, line = PLACES[place]
    finding = diagnose(notebook, *cells)
    fix = finding["fixes"][0]
    assert (finding["culprits"], fix["effect"]) == (culprits, "same-results"), fix["note"]
    assert_same_results(notebook, plain, cells, "[*out.shape, *out[::250].flatten().tolist()]")
    size = fix["title"].split()[-1].replace(",", "")
    assert line.replace("= N", f"= {size}").replace("N)", f"{size})").replace("N]", f"{size}]") in [
        written.strip() for source in notebook.sources for written in source.splitlines()
    ]


def test_batch_and_sequence_flattened_into_one(notebook):
    loop = """
    with torch.no_grad():
        for (x,) in DataLoader(TensorDataset(X[:5000].view(100, 50, 6)), batch_size=90):
            x = x.flatten(0, 1)
            total = net(x).sum()
    """
    assert diagnose(notebook, loop)["culprits"] == ["90"]
    notebook.fix()


def test_one_batch_that_is_taken_by_hand_is_lowered_only_if_it_is_taken_again(notebook):
    loader = "loader = DataLoader(data, batch_size=4500)"
    incident = fail(notebook, loader, "with torch.no_grad():\n    x, y = next(iter(loader))\n    out = net(x)")
    [finding] = [one for one in incident["findings"] if one["cause"] == "batch-too-large"]
    assert not finding["fixes"] and "Lower the batch size to about" in finding["advice"][0]["text"]
    notebook.ok("pass")
    notebook.limit(100)
    fix = notebook.finding("with torch.no_grad():\n    out = net(next(iter(loader))[0])")["fixes"][0]
    assert fix["effect"] == "changes-meaning"
    notebook.fix()


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("batch_size", "torch.randint(len(X), (batch_size,))"),
        ("n", "torch.randint(0, len(X), size=(n,))"),
        ("n", "__import__('random').sample(range(len(X)), n)"),
    ],
)
def test_a_batch_drawn_by_a_helper(notebook, name, draw):
    helper = f"""
    {name} = 4500

    def get_batch():
        index = {draw}
        return X[index], Y[index]
    """
    loop = """
    for step in range(2):
        xb, yb = get_batch()
        loss = F.cross_entropy(net(xb), yb)
        opt.zero_grad()
        loss.backward()
        opt.step()
    """
    assert diagnose(notebook, helper, loop)["culprits"] == [name, "4500"]
    notebook.fix("2")
    assert notebook.value(f"len(xb) == {name} < 4500")


@pytest.mark.parametrize(
    ("keeping", "effect"),
    [
        ("total += F.cross_entropy(scores, y).item() * len(x)", "same-results"),
        ("total += (scores.argmax(1) == y).sum().item()", "same-results"),
        ("total += F.cross_entropy(scores, y).item()", "changes-meaning"),
        ("kept.append((scores.argmax(1) == y).float().mean())", "changes-meaning"),
        ("kept.extend((scores - scores.mean(0)).tolist())", "changes-meaning"),
    ],
)
def test_smaller_batches_change_what_is_kept_for_each_batch(notebook, keeping, effect):
    loop = f"""
    total, kept = 0, []
    with torch.no_grad():
        for x, y in DataLoader(data, batch_size=4500):
            scores = net(x)
            {keeping}
    """
    assert diagnose(notebook, loop)["fixes"][0]["effect"] == effect


def test_only_what_the_failed_step_made_is_dropped(notebook):
    earlier = "table, summary = torch.ones(2**22, 3), {'from': 'yesterday'}"
    loop = """
    with torch.no_grad():
        for x, y in DataLoader(data, batch_size=4500):
            scores = net(x)
            table = torch.cat([table[-9:], scores])
            summary = {"rows": len(table)}
    """
    assert not [step for step in diagnose(notebook, earlier, loop)["fixes"][0]["steps"] if step.startswith("Drop")]
    notebook.fix()


def test_results_that_are_kept_do_not_make_the_heap_grow(notebook):
    loop = """
    parts = []
    with torch.no_grad():
        for x in X.repeat(5, 1).split(4500):
            parts.append(net(x))
    out = torch.cat(parts)
    """
    diagnose(notebook, loop)
    notebook.fix()
    assert notebook.value("len(out)") == 5 * 5003


def test_undo_puts_the_size_back(notebook):
    diagnose(notebook, "SIZE = 4500\nloader = DataLoader(data, batch_size=SIZE)", OVER_LOADER.format("loader"))
    notebook.fix()
    assert notebook.value("SIZE == loader.batch_size < 4500")
    notebook.kernel.ok("%nbmem undo")
    assert notebook.value("[SIZE, loader.batch_size]") == [4500, 4500]


def test_without_a_probe_the_size_comes_from_the_evidence(notebook):
    loop = """
    import numpy as np
    points, nearest, chunk = np.ones((3000, 8)), [], 2500
    for i in range(0, len(points), chunk):
        block = points[i:i + chunk]
        nearest.append(np.repeat(block, 1000, axis=1).min(1))
    nearest = np.concatenate(nearest)
    """
    assert "needs perhaps" in diagnose(notebook, loop)["summary"]
    notebook.fix()
    assert notebook.value("len(nearest)") == 3000


def test_under_a_host_limit_one_rerun_is_enough(notebook):
    notebook.ok(IMPORTS, SETUP, "loader = DataLoader(TensorDataset(X.repeat(8, 1), Y.repeat(8)), batch_size=40_000)")
    held = notebook.value("int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0]) * 1024")
    notebook.ok(f"%config NbMem.host_limit = {held + 400 * 2**20}")
    finding = notebook.finding(tidied([OVER_LOADER.format("loader")])[0])
    assert finding["cause"] == "batch-too-large"
    notebook.fix()
    assert notebook.value("len(out)") == 40_024


def test_optimizer_state_that_is_still_to_come_is_counted(notebook):
    model = """
    net = nn.Sequential(nn.Linear(6, 4096), nn.ReLU(), nn.Linear(4096, 3))
    extra = nn.ParameterList(torch.zeros(2**18) for _ in range(20))
    opt = torch.optim.Adam([*net.parameters(), *extra])
    """
    loop = """
    for x, y in DataLoader(data, batch_size=4500):
        opt.zero_grad()
        loss = F.cross_entropy(net(x), y) + sum(weight.sum() for weight in extra)
        loss.backward()
        opt.step()
    """
    summary = diagnose(notebook, model, loop)["summary"]
    assert int(re.search(r"room for (\d+) MiB", summary)[1]) <= HEADROOM + RESERVE // MIB - 3 * 20
    notebook.fix()


QUIET = {
    "one row": """
        for x in torch.zeros(2, 9000, 6).split(1):
            net(x).sum().backward()
            opt.step()
        """,
    "graphs pile up": """
        kept = []
        for epoch in range(9):
            for x, y in DataLoader(data, batch_size=64):
                kept.append(net(x))
        """,
    "weights too large": """
        big = nn.Linear(6, 3_000_000)
        adam = torch.optim.Adam(big.parameters())
        for x, y in DataLoader(data, batch_size=2):
            big(x).sum().backward()
            adam.step()
        """,
    "no batch setting": "with torch.no_grad():\n    out = net(X)",
    "an unrelated request": """
        for x, y in DataLoader(data, batch_size=64):
            out = net(x)
            table = torch.zeros(2**26)
        """,
}


@pytest.mark.parametrize("case", QUIET)
def test_quiet_when_the_batch_is_not_what_is_large(notebook, case):
    assert "batch-too-large" not in [finding["cause"] for finding in fail(notebook, QUIET[case])["findings"]]


def test_gradients_are_not_blamed_for_a_batch_that_would_not_fit_without_them(notebook):
    loop = "for x, y in DataLoader(data, batch_size=4500):\n    hits = (net(x).argmax(1) == y).sum()"
    assert fail(notebook, loop)["findings"][0]["cause"] == "batch-too-large"
    notebook.fix()
