import pytest

from tests.kernel import NUMPY, TORCH

ASK = "fresh = np.ones(80_000_000, 'u1')"


@pytest.mark.parametrize(
    ("shown", "forgotten"),
    [
        ("sketch = np.ones(90_000_000, 'u1')\nsketch", "del sketch"),
        ("sketch = torch.ones(23_000_000)\nsketch[:3]", "sketch = None"),
        ("{'parts': [np.ones(45_000_000, 'u1') for _i in range(2)]}", "1 + 1"),
    ],
)
def test_a_displayed_value_is_dropped(notebook, shown, forgotten):
    notebook.ok(NUMPY + "\n" + TORCH, shown)
    name = f"Out[{notebook.value('max(Out)')}]"
    notebook.ok(forgotten)
    notebook.limit(30)
    finding = notebook.finding(ASK)
    assert (finding["cause"], finding["culprits"]) == ("output-cache", [name])
    assert finding["fixes"][0]["effect"] == "discards-data"
    assert finding["fixes"][0]["lasting_code"].startswith(f"display({shown.splitlines()[-1]})")
    notebook.fix("--auto")
    assert "cannot be taken back" in notebook.ok("%nbmem undo").text
    notebook.ok("40 + 2")
    assert notebook.value("[len(fresh), _]") == [80_000_000, 42]


def test_quiet_when_a_variable_holds_it_too_or_the_cell_reads_it(notebook):
    notebook.ok(NUMPY, "sketch = np.ones(90_000_000, 'u1')\nsketch")
    notebook.limit(30)
    causes = notebook.causes(ASK)
    assert causes[0] == "idle-objects" and "output-cache" not in causes
    notebook.ok("del sketch")
    assert "output-cache" not in notebook.causes(f"{ASK}\nfresh[:5] = _[:5]")
