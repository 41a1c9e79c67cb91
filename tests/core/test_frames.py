"""What becomes of a memory failure's frames."""

import pytest

ALIVE = "watched() is not None"
HEAD = """import weakref
def work():
    global watched
    held = np.ones(40 << 20, 'u1')
    watched = weakref.ref(held)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "    np.ones(2**47)",
        "    return (lambda: held.size + np.ones(2**47))()",
        "    try:\n        np.ones(2**47)\n    except MemoryError as error:\n        raise OSError() from error",
    ],
)
def test_they_stay_for_cells_that_only_look_and_go_with_the_next(notebook, ending):
    notebook.ok(HEAD + ending)
    assert "released when the next cell starts" in notebook.fail("work()")["notes"][-1]
    for look in ("%tb", "%nbmem why", "%nbmem top", "import sys\nprint(sys.last_value)", "# a note"):
        notebook.run(look)
        assert notebook.value(ALIVE), look
    notebook.ok(f"alive = {ALIVE}")
    assert notebook.value("alive") is False


def test_the_option_keeps_them(notebook):
    notebook.ok("%config NbMem.release_frames = False", HEAD + "    np.ones(2**47)")
    notebook.fail("work()")
    notebook.ok("x = 1")
    assert notebook.value(ALIVE)
    notebook.ok("%nbmem free")
    assert not notebook.value(ALIVE)


def test_another_errors_frames_are_left_alone(notebook):
    notebook.ok(HEAD + "    1 / 0")
    notebook.run("work()")
    notebook.ok("x = 1", "import gc; gc.collect()")
    assert notebook.value(ALIVE)


def test_a_slip_after_the_failure_does_not_strand_them(notebook):
    notebook.ok(HEAD + "    np.ones(2**47)")
    notebook.fail("work()")
    assert notebook.run("%nbmem fxi").error
    assert not notebook.value(ALIVE)
