import pytest

from tests.kernel import MIB


def rise(profile):
    return (profile["host"]["peak"] - profile["host"]["start"]) / MIB


def rises(notebook):
    """The lines that rose by more than 10 MiB."""
    lines = notebook.record("last_profile")["lines"]
    return {
        (line["cell"], line["line"]): round(line["host_rise"] / MIB, -1)
        for line in lines
        if line["host_rise"] > 10 * MIB
    }


@pytest.mark.parametrize("spike", ["np.ones(n, 'u1').size", "len(b'x' * n)"])
def test_a_spike_inside_one_call_is_exact_and_a_healthy_cell_shows_nothing(notebook, spike):
    for size in (200, 40):
        assert notebook.ok(f"n = {size * MIB}\nm = {spike}").text == ""
        profile = notebook.record("last_profile")
        assert rise(profile) == pytest.approx(size, abs=3)
        assert profile["host"]["exact"] and profile["devices"] == []
        assert max(sample["host"] for sample in profile["timeline"]) == profile["host"]["peak"]


def test_without_the_kernels_counter_the_peak_is_sampled_and_says_so(notebook):
    notebook.ok("__import__('nbmem')._extension.session.probes.host.close()")
    reply = notebook.ok("%%memprofile\nimport time\na = np.ones(100 * 2**20, 'u1')\ntime.sleep(0.5)\ndel a")
    profile = notebook.record("last_profile")
    assert not profile["host"]["exact"] and "at least" in reply.text
    assert rise(profile) == pytest.approx(100, abs=10)


def test_the_limit_is_shown_as_it_was_set_unless_mapped_files_lift_it(notebook):
    notebook.ok("%config NbMem.host_limit = '1GiB'")
    assert "of 1.0 GiB (host_limit)" in notebook.ok("%%memprofile\nopen('big.bin', 'wb').truncate(1 << 28);").text
    reply = notebook.ok("%%memprofile\nmapped = np.memmap('big.bin', mode='r')\nn = mapped[::4096].sum()")
    assert "(host_limit, plus mapped files)" in reply.text


def test_workers_count_once_beside_what_they_share(notebook):
    notebook.ok(
        "shared = np.ones(200 * 2**20, 'u1')",
        """
        import multiprocessing, time
        def hold(_):
            own = np.ones(100 * 2**20, 'u1')
            time.sleep(2)
        with multiprocessing.get_context('fork').Pool(2) as pool:
            pool.map(hold, range(2), chunksize=1)
        """,
    )
    assert 195 < notebook.record("last_profile")["workers_peak"] / MIB < 280


def test_each_line_has_its_rise_and_what_it_kept_also_in_other_cells(notebook):
    notebook.ok("def total(n):\n    scratch = np.ones(n << 20, 'u1')\n    return int(scratch.sum())")
    notebook.ok("%%memprofile\nkept = np.ones(50 << 20, 'u1')\n\nt = total(100)\nu = np.ones(total(1) * 70, 'u1').size")
    assert rises(notebook) == {(None, 2): 50, (None, 4): 100, (None, 5): 70, ("In[3]", 2): 100}
    kept = {line["line"]: round(line["host_kept"] / MIB, -1) for line in notebook.record("last_profile")["lines"][:3]}
    assert kept == {2: 50, 4: 0, 5: 0}


def test_a_peak_in_a_hot_loop_is_placed_on_the_loop_and_later_lines_are_exact(notebook):
    notebook.ok("""
        %%memprofile
        for i in range(100_000):
            n = len(b'x' * (80 << 20 if i == 90_000 else 1))
        after = len(b'x' * (60 << 20))
    """)
    lines = {line["line"]: line for line in notebook.record("last_profile")["lines"]}
    assert rises(notebook) == {(None, 2): 80, (None, 4): 60}
    assert lines[2]["whole_loop"] and not lines[4]["whole_loop"]


def test_lines_after_busy_library_calls_and_comprehensions_are_exact(notebook):
    notebook.ok("""
        %%memprofile
        import copy
        def work():
            twin = copy.deepcopy([[i] for i in range(2000)])
            return len(b'x' * (60 << 20))
        n = work()
    """)
    assert rises(notebook) == {(None, 5): 60, (None, 6): 60}


def test_lines_are_numbered_as_in_the_editor_under_a_stacked_magic(notebook):
    notebook.ok("%%memprofile\n%%time\n\nx = 1\nn = len(b'x' * (60 << 20))")
    assert rises(notebook) == {(None, 5): 60}


def test_another_tracer_keeps_working(notebook):
    notebook.ok(
        "import sys\nseen = []\ndef tracer(frame, event, _):\n    seen.append(frame.f_code.co_name)\ndef marker(): pass"
    )
    notebook.ok("sys.settrace(tracer)")
    reply = notebook.ok("%%memprofile\nmarker()\nstill = sys.gettrace() is tracer")
    profile = notebook.record("last_profile")
    notebook.ok("sys.settrace(None)")
    assert notebook.value("[still, 'marker' in seen]") == [True, True]
    assert profile["lines"] if notebook.value("hasattr(sys, 'monitoring')") else "debugger" in reply.text


def test_a_cell_that_keeps_more_each_run_is_flagged_and_one_that_replaces_is_not(notebook):
    notebook.ok("pile = []")
    for _ in range(3):
        notebook.ok("pile.append(np.ones(40 << 20, 'u1'))", "same = np.ones(40 << 20, 'u1')")
    [leak] = notebook.record("history")["leaks"]
    assert (leak["cell"]["source"][:4], leak["runs"], round(leak["bytes_per_run"] / MIB, -1)) == ("pile", 3, 40)


def test_holders_include_hidden_ones_and_name_their_cells(notebook):
    notebook.ok("big = np.ones(30 << 20, 'u1')", "big.sum();", "np.ones(20 << 20, 'u1')")
    notebook.run("def broken():\n    local = np.ones(10 << 20, 'u1')\n    1 / 0\nbroken()")
    rows = [(row["names"][0], row["made_in"], row["last_used_in"]) for row in notebook.record("holders")["rows"][:3]]
    assert rows == [("big", 3, 4), ("Out[5]", 5, 5), ("local in broken()", None, None)]


def test_plots_are_matplotlib_figures(notebook):
    notebook.ok("import nbmem, matplotlib.figure\nfigures = nbmem.last_profile().plot(), nbmem.history().plot()")
    assert notebook.value("[isinstance(one, matplotlib.figure.Figure) for one in figures]") == [True, True]
