import pytest

from tests.kernel import NUMPY
from tests.notebook import Notebook
from tests.sharing import shared_kernel

ROOM = 150
PIECE = "np.ones(9_000_000, np.float32)"  # 34 MiB

SHAPES = {
    "list": (
        f"frames = []\nfor step in range(100):\n    frames.append({PIECE})",
        "frames",
        "about 34 MiB each; all 100 steps would come to about 3.4 GiB",
    ),
    "dict on an object": (
        f"""
        class Store:
            def __init__(self):
                self.cache = {{}}
            def fetch(self, key):
                self.cache[key] = {PIECE}
        store = Store()
        for key in range(100):
            store.fetch(key)
        """,
        "self.cache",
        "about 34 MiB each",
    ),
    "string in a function": (
        """
        def report():
            text = ""
            for _ in range(100):
                text += "x" * 10_000_000
            return text
        report()
        """,
        "text",
        "grows with each step, and had reached about",
    ),
    "frame grown by concat": (
        """
        import pandas as pd
        table = pd.DataFrame({"a": np.ones(1)})
        for day in range(100):
            table = pd.concat([table, pd.DataFrame({"a": np.ones(1_000_000)})], ignore_index=True)
        """,
        "table",
        "Each step copies all of it",
    ),
    "views": (
        f"heads = []\nfor step in range(100):\n    heads.append({PIECE}[:10])",
        "heads",
        "keeps its whole array alive",
    ),
    "lru_cache": (
        f"""
        import functools
        @functools.cache
        def tile(number):
            return {PIECE}
        for number in range(100):
            tile(number)
        """,
        "tile",
        "grows with each step",
    ),
    "native memory": (
        """
        import sqlite3
        store = sqlite3.connect(":memory:")
        store.execute("create table pages (text)")
        for step in range(1000):
            store.execute("insert into pages values (zeroblob(2000000))")
        """,
        "store",
        "all 1,000 steps would come to about",
    ),
    "comprehension": (f"images = [{PIECE} for _ in range(100)]", "images", "keeps every item"),
}


_kernel_apart = shared_kernel("module")


@pytest.fixture
def apart(_kernel_apart):
    """Small items leave a free heap behind, which would stretch the limits of the tests that share a kernel."""
    return Notebook(_kernel_apart, nbmem=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_names_what_grows_and_its_rate(apart, shape):
    cell, name, words = SHAPES[shape]
    apart.ok(NUMPY, "import pandas\npandas.concat([pandas.DataFrame({'a': [1.0]})] * 2);")
    apart.limit(ROOM)
    finding = apart.finding(cell)
    assert (finding["cause"], finding["culprits"][0]) == ("growing-container", name)
    assert words in finding["summary"]


@pytest.mark.parametrize(
    "cell",
    [
        "rows = []\nwhile len(rows) < 500_000:\n    rows.append(bytes([1]) * 2000)",
        "rows = list(map(lambda _: bytes([1]) * 2000, range(500_000)))",
    ],
    ids=["loop", "no name"],
)
def test_explains_a_stop_by_the_guard(apart, cell):
    apart.guard(ROOM)
    incident = apart.fail(cell)
    finding = incident["findings"][0]
    assert (incident["kind"], finding["cause"], finding["culprits"][0]) == ("stopped", "growing-container", "rows")


@pytest.mark.parametrize(
    "cell",
    [
        "views = []\nfor size in (1, 2, 3, 40_000_000):\n    views.append(data[size:])\n    np.ones(size)",
        "sums = [np.ones(size).sum() for size in (1, 2, 40_000_000)]",
    ],
    ids=["views of other data", "one large step"],
)
def test_is_quiet_when_nothing_piles_up(apart, cell):
    apart.ok(NUMPY, "data = np.ones(8_000_000)")
    apart.limit(ROOM)
    assert "growing-container" not in apart.causes(cell)


def test_an_object_that_a_library_fills(apart):
    apart.ok(NUMPY, "import queue\npending = queue.Queue()")
    apart.limit(ROOM)
    finding = apart.finding("for step in range(100):\n    piece = np.ones(1_000_000)\n    pending.put_nowait(piece)")
    assert (finding["cause"], finding["culprits"][0]) == ("growing-container", "pending")


@pytest.mark.parametrize(
    "hook", ["layer.register_forward_hook(lambda *seen: kept.append(seen[2]))", "layer.register_forward_hook(keep)"]
)
def test_a_list_that_a_hook_fills(notebook, hook):
    notebook.ok(
        "import torch\nlayer, kept = torch.nn.Tanh(), []\ndef keep(module, given, out):\n    kept.append(out)",
        hook + ";",
    )
    notebook.limit(ROOM)
    finding = notebook.finding("for _ in range(100):\n    layer(torch.ones(2_000_000))")
    assert (finding["cause"], finding["culprits"][0]) == ("growing-container", "kept")


@pytest.mark.parametrize("item", ["{'id': number, 'name': str(number)}", "[number]", "str(number) * 3"])
def test_small_objects_that_would_take_the_last_byte(start_kernel, item):
    kernel = start_kernel()
    kernel.ok("%load_ext nbmem")
    kernel.limit(ROOM)
    loop = f"for number in range(10**8):\n    rows.append({item})\n    sum(range(100))"
    finding = kernel.fail(f"rows = []\n{loop}")["findings"][0]
    assert (finding["cause"], finding["culprits"][0]) == ("growing-container", "rows")
    kernel.ok("del rows")


# Stands in for a card that holds four results: the scan reports the CPU's tensors as being on it.
FULL_CARD = """
import torch
from nbmem.holders.adapters import torch as reader
real_place, reader.place_of = reader.place_of, lambda device: "cuda:0"
room = [4]

def predict(step):
    if step == room[0]:
        room[0] = None
        raise torch.OutOfMemoryError(
            "CUDA out of memory. Tried to allocate 8.00 MiB. GPU 0 has a total capacity of 40.00 MiB of which "
            "4.00 MiB is free. Of the allocated memory 32.00 MiB is allocated by PyTorch"
        )
    return torch.full((2**21,), float(step))
"""
IN_ONE_RUN = pytest.mark.cells_only("the stand-in is put in place once")
COLLECT = """
outputs, labels = [], []
for step in range(6):
    out, label = predict(step), torch.tensor([step])
    outputs.append(out)
    labels.append((step, label))
"""


@pytest.fixture
def full_card(notebook):
    notebook.ok(FULL_CARD)
    yield notebook
    notebook.ok("reader.place_of = real_place")


@IN_ONE_RUN
def test_moves_results_from_the_gpu_to_the_cpu(full_card):
    finding = full_card.finding(COLLECT)
    assert (finding["cause"], finding["fixes"][0]["effect"]) == ("growing-container", "same-results")
    assert "32 MiB in 4 items, about 8.0 MiB each" in finding["summary"]
    full_card.fix()
    assert "outputs.append(out.cpu())\n    labels.append((step, label.cpu()))" in full_card.sources[-1]
    assert full_card.value("[float(one[0]) for one in outputs]") == list(range(6))


@IN_ONE_RUN
def test_leaves_results_on_the_gpu_that_meet_its_tensors_later(full_card):
    full_card.ok("query = torch.ones(2**21)")
    finding = full_card.finding(COLLECT + "scores = torch.stack(outputs) @ query")
    assert (finding["cause"], finding["fixes"]) == ("growing-container", [])
