"""Finding the loaders of a failure and their calls, and giving a live loader other options."""

import pytest

SETUP = """
    import torch
    from torch.utils.data import DataLoader, TensorDataset
    data = TensorDataset(torch.arange(40.0))
    def step(batch):
        raise MemoryError("no room")
"""
WATCH = """
    from nbmem.diagnose.facts import record as _record
    from nbmem.diagnose.facts.workers import loaders as _loaders
    def _watch(scene):
        _record._MEASURES["workers"] = _measure
        first = _loaders.loaders_in_reach(scene)[0]
        made = _loaders.construction(scene, first)
        _seen.extend([first.name, first.batch_size, first.length, made and made.parsed.text(made.call)])
    _seen, _measure, _record._MEASURES["workers"] = [], _record._MEASURES["workers"], _watch
"""
REBUILD = """
    from types import SimpleNamespace
    from nbmem.repair.actions.loaders import RebuildLoader
    context = SimpleNamespace(shell=SimpleNamespace(namespace=globals()))
    def apply(context, target, changes):
        return RebuildLoader('', target, changes).apply(context)
    def options(loader):
        return {name: value for name, value in vars(loader).items() if "sampler" not in name and name != "generator"}
    def make(**given):
        return DataLoader(data, shuffle=True, drop_last=True, generator=torch.Generator().manual_seed(1), **given)
    def epoch(loader):
        return [batch.tolist() for batch, in loader]
"""


@pytest.mark.parametrize(
    ("before", "failing", "name", "call"),
    [
        (
            "a = DataLoader(data, 4)\nb = DataLoader(data, 8)",
            "for i, x in enumerate(b):\n    len(a), step(x)",
            "b",
            "DataLoader(data, 8)",
        ),
        (
            "n = 8\nby = {'a': DataLoader(data, n // 2), 'b': DataLoader(data, n)}",
            "for phase in 'b':\n    [step(x) for x in by[phase]]",
            "by['b']",
            "DataLoader(data, n)",
        ),
        (
            "def both(n):\n    a = DataLoader(data)\n    return a, DataLoader(data, batch_size=n)\na, b = both(8)",
            "def fit(loader):\n    for x in loader:\n        step(x)\nfit(b)",
            "b",
            "DataLoader(data, batch_size=n)",
        ),
        (
            "class Job:\n    def __init__(self):\n        self.batches = DataLoader(data, 8)\njob = Job()",
            "step(job)",
            "job.batches",
            "DataLoader(data, 8)",
        ),
        (
            "from tqdm import tqdm\na = DataLoader(data, 8)\nb = DataLoader(data)\nbar = tqdm(a, disable=True)",
            "for x in bar:\n    len(b), step(x)",
            "a",
            "DataLoader(data, 8)",
        ),
        ("n = 8", "for x in DataLoader(data, n):\n    step(x)", None, "DataLoader(data, n)"),
        ("", "list(DataLoader(data, 2 * 4, collate_fn=step))", None, "DataLoader(data, 2 * 4, collate_fn=step)"),
        (
            "from torch.utils.data import DataLoader as DL\ndef fit(it):\n    for x in it:\n        step(x)",
            "def main():\n    own = DL(data, 8)\n    fit(own)\nmain()",
            None,
            "DL(data, 8)",
        ),
    ],
)
@pytest.mark.cells_only("it is about finding a loader, and no cause")
def test_finds_the_loader_and_its_call(notebook, before, failing, name, call):
    notebook.ok(SETUP, before, WATCH)
    notebook.fail(failing)
    assert notebook.value("_seen") == [name, 8, 40, call]


def test_a_rebuilt_loader_equals_a_new_one_and_undo_brings_the_old_one_back(notebook):
    notebook.ok(SETUP, REBUILD, "held = {'train': make(batch_size=16)}\nalias = held['train']")
    notebook.ok("""undo = apply(context, "held['train']", {"batch_size": 6})""")
    assert notebook.value("options(alias) == options(make(batch_size=6))")
    assert notebook.value("epoch(alias) == epoch(make(batch_size=6))")
    notebook.ok("undo()")
    assert notebook.value("[alias.batch_size, len(epoch(alias)[0])]") == [16, 16]


def test_zero_workers_drop_what_needs_them_and_end_persistent_ones(notebook):
    given = "num_workers=1, persistent_workers=True, prefetch_factor=3, timeout=60, multiprocessing_context='fork'"
    notebook.ok(SETUP, REBUILD, f"loader = make({given})\nepoch(loader)\n(worker,) = loader._iterator._workers")
    notebook.ok("apply(context, 'loader', {'num_workers': 0})")
    assert notebook.value("[worker.is_alive(), options(loader) == options(make()), len(epoch(loader))]") == [
        False,
        True,
        40,
    ]


def test_refuses_a_batch_size_beside_a_custom_batch_sampler(notebook):
    notebook.ok(SETUP, REBUILD, "loader = DataLoader(data, batch_sampler=[[0, 1], [2]])")
    assert notebook.run("apply(context, 'loader', {'batch_size': 4})").error.startswith("Refusal: `loader` cannot be")
    assert notebook.value("epoch(loader)") == [[0, 1], [2]]
