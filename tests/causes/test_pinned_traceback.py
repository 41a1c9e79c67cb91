import pytest

from tests.kernel import NUMPY

DEFINITIONS = """
def tally(key):
    counts = np.ones(90_000_000, "u1")
    return {"a": int(counts.sum())}[key]
class Job:
    def run(self, stop):
        blocks = [np.ones(30_000_000, "u1") for _ in range(3)]
        if stop:
            raise KeyboardInterrupt
        return sum(map(len, blocks))
def wrapped(key):
    try:
        return tally(key)
    except KeyError as error:
        raise ValueError(key) from error
"""


@pytest.mark.parametrize(
    ("slip", "retry", "culprit"),
    [
        ("tally('b')", "total = tally('a')", "counts"),
        ("Job().run(True)", "total = Job().run(False)", "blocks"),
        ("wrapped('b')", "%%time\ntotal = len(np.ones(90_000_000, 'u1'))", "counts"),
    ],
)
def test_an_earlier_errors_frames_are_released(notebook, slip, retry, culprit):
    notebook.ok(NUMPY, DEFINITIONS)
    notebook.limit(130)
    assert notebook.run(slip).error
    finding = notebook.finding(retry)
    assert (finding["cause"], finding["culprits"]) == ("pinned-traceback", [culprit])
    assert finding["fixes"][0]["effect"] == "same-results"
    notebook.fix()
    assert notebook.value("total") == 90_000_000


def test_it_is_mended_unattended(notebook):
    notebook.ok(NUMPY, DEFINITIONS)
    notebook.limit(130)
    assert notebook.run("tally('b')").error
    notebook.ok("%%memprofile --fix -q\ntotal = tally('a')")
    assert notebook.value("total") == 90_000_000


def test_quiet_when_releasing_them_would_not_be_enough(notebook):
    notebook.ok(NUMPY, DEFINITIONS)
    notebook.limit(130)
    assert notebook.run("tally('b')").error
    assert "pinned-traceback" not in notebook.causes("np.ones(400_000_000, 'u1')")
