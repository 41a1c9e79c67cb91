import pytest

SETUP = """
import numpy as np
from matplotlib import pyplot as mp
mp.switch_backend({!r})
mp.rcParams.update({{"figure.figsize": (1, 1), "figure.dpi": 30}})
mp.plot([1])
mp.gcf().canvas.draw()
mp.close("all")
def field(k):
    return np.full((3000, 3000), k, "f4")
"""
DRAW = "{}.imshow(field(k)).set_visible(False)"  # hidden, so that saving is quick

IN_A_LOOP = f"for k in range(6):\n    mp.figure()\n    {DRAW.format('mp')}\n    mp.savefig(f'{{k}}.png')"
IN_A_METHOD = f"""\
class Report:
    def page(self, k):
        sheet, axes = mp.subplots()
        {DRAW.format("axes")}
        sheet.savefig(f"{{k}}.png")
        return k
pages = [Report().page(k) for k in range(6)]"""
RETURNED = f"""\
def draw(k):
    sheet = mp.figure()
    {DRAW.format("sheet.gca()")}
    return sheet
for k in range(6):
    chart = draw(k)
    chart.savefig(f"{{k}}.png")"""


def fail_with(notebook, source, backend="agg"):
    notebook.ok(SETUP.format(backend))
    notebook.limit(190)
    return notebook.fail(source)["findings"]


@pytest.mark.parametrize(
    ("source", "closing"),
    [(IN_A_LOOP, "mp.close()"), (IN_A_METHOD, "mp.close(sheet)"), (RETURNED, "mp.close(chart)")],
    ids=["loop", "method", "returned"],
)
def test_each_figure_is_closed_after_use(notebook, source, closing):
    finding = fail_with(notebook, source)[0]
    assert finding["cause"] == "open-figures" and finding["culprits"][0].startswith("mp.")
    notebook.fix()
    assert closing in notebook.sources[-1]
    assert notebook.value("mp.get_fignums()") == []


def test_inline_figures_are_still_shown_and_the_notebook_runs_without_nbmem(notebook, plain):
    source = f"for k in range(6):\n    sheet, axes = mp.subplots()\n    {DRAW.format('axes')}"
    assert fail_with(notebook, source, "module://matplotlib_inline.backend_inline")[0]["cause"] == "open-figures"
    assert notebook.fix().text.count("<Figure") == 6
    plain.ok(notebook.sources[0])
    plain.limit(190)
    assert plain.ok(notebook.sources[1]).text.count("<Figure") == 6


def test_figures_of_earlier_cells_are_closed_at_a_stated_loss(notebook):
    notebook.ok(SETUP.format("agg"), IN_A_LOOP)
    notebook.limit(20)
    finding = notebook.finding("wide = np.ones(150_000_000, 'u1')")
    assert (finding["cause"], finding["fixes"][0]["effect"]) == ("open-figures", "discards-data")
    notebook.fix()


def test_no_rewrite_when_later_code_needs_the_open_figures(notebook):
    finding = fail_with(notebook, IN_A_LOOP + "\nmp.savefig('last.png')")[0]
    assert (finding["cause"], finding["fixes"]) == ("open-figures", [])


def test_quiet_when_a_list_keeps_the_figures_on_purpose(notebook):
    findings = fail_with(notebook, "kept = []\n" + IN_A_LOOP + "\n    kept.append(mp.gcf())")
    assert "open-figures" not in [finding["cause"] for finding in findings]


def test_the_pixels_of_inline_figures_count(notebook):
    notebook.ok(SETUP.format("module://matplotlib_inline.backend_inline"))
    notebook.guard(130)
    finding = notebook.finding("for k in range(20):\n    mp.figure(dpi=3000).savefig('page', format='raw')")
    assert (finding["cause"], finding["culprits"]) == ("open-figures", ["mp.figure"])


def test_the_saved_pictures_are_those_of_a_run_with_room(notebook, plain):
    source = IN_A_LOOP.replace("    mp.savefig", "    mp.title(k)\n    mp.savefig")
    pictures = "[open(f'{k}.png', 'rb').read().hex() for k in range(6)]"
    assert fail_with(notebook, source)[0]["fixes"][0]["effect"] == "same-results"
    notebook.fix()
    plain.ok(SETUP.format("agg"), source)
    assert notebook.value(pictures) == plain.value(pictures)
