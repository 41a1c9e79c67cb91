import pytest

from tests.causes.arrays import causes, first

CAUSE = "padding-outlier"
LISTS = "docs = [[1] * (10 + i % 20) for i in range(2000)]\ndocs[77] = [1] * 30_000\n"
PAD = "from torch.nn.utils.rnn import pad_sequence\n"


@pytest.mark.parametrize(
    ("setup", "cell", "name"),
    [
        (LISTS, "width = max(map(len, docs))\nids = np.zeros((len(docs), width), dtype=np.int64)", "docs"),
        (LISTS + PAD, "ids = pad_sequence([torch.tensor(doc) for doc in docs])", "docs"),
        (LISTS, "width = max(map(len, docs))\nids = [doc + [0] * (width - len(doc)) for doc in docs]", "docs"),
        (
            LISTS
            + PAD
            + "clips = [torch.ones(len(doc), 3) for doc in docs]\ndef pack(items): return pad_sequence(items)",
            "pack(clips)",
            "clips",
        ),
        (
            LISTS + "table = pd.DataFrame({'ids': docs})\ndel docs",
            "ids = torch.zeros(len(table), table['ids'].map(len).max())",
            "table['ids']",
        ),
        (
            LISTS + PAD + "embed = nn.Embedding(2, 64)",
            "for i in range(0, 2000, 32):\n    batch = pad_sequence([torch.tensor(d) for d in docs[i : i + 32]])\n"
            "    embed(batch)",
            "docs",
        ),
    ],
)
def test_it_names_the_long_item(notebook, setup, cell, name):
    found = first(notebook, CAUSE, setup, cell)
    assert f"Item 77 of `{name}` is 30,000 long, while the median of its 2,000 items is 19." in found["summary"]
    assert "Truncate to 29 before padding, which cuts 1 item" in found["advice"][0]["text"]


def test_items_that_are_all_long_have_no_outlier(notebook):
    setup = PAD + "clips = [torch.ones(20_000 + i) for i in range(500)]"
    assert CAUSE not in causes(notebook, setup, "pad_sequence(clips * 4)")


def test_a_ragged_list_that_the_request_is_not_about(notebook):
    assert CAUSE not in causes(notebook, LISTS, "counts = np.zeros((len(docs), 50_000), dtype=np.int32)")
