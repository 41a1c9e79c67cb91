"""A real JupyterLab that cannot load the extension, as where the server has an environment of its own."""

import pytest
from playwright.sync_api import expect

from tests.frontend.cells import GUARD, HOG, NOTEBOOK, STOPPED, UNGUARDED

pytestmark = pytest.mark.browser


def test_the_buttons_and_the_dashboard_work_inline_and_are_static_on_reopening(new_tab):
    lab = new_tab(has_extension=False).visit()
    lab.open(lab.write(NOTEBOOK | {"panel": "%nbmem panel"}))
    lab.run("load", "limit", "hog")
    lab.button("hog", "Apply and re-run").click()
    expect(lab.shown("hog", "runs: 1")).to_have_count(1)
    expect(lab.shown("hog", "To keep the fix, replace In[3] with:")).to_have_count(1)
    expect(lab.button("hog", "Undo")).to_be_visible()
    expect(lab.button("hog", "Apply and re-run")).to_have_count(0)
    assert lab.source("hog") == HOG

    lab.run("panel")
    lab.button("panel", "Move to disk").click()
    lab.button("panel", "Restore").click()
    expect(lab.shown("panel", "Restored table")).to_be_visible()
    expect(lab.panel).to_have_count(0)

    lab.save()
    lab.tidy()
    lab.open(lab.name)
    for id, text in [("hog", "runs: 1"), ("hog", "To keep the fix"), ("panel", "Memory report")]:
        expect(lab.cell(id).get_by_text("model not found")).to_be_attached()
        expect(lab.shown(id, text)).to_have_count(1)
        expect(lab.shown(id, "model not found")).to_have_count(0)
    lab.tidy()


def test_the_link_finishes_a_stopped_cell_beneath_its_card(new_tab):
    lab = new_tab(has_extension=False).visit()
    lab.open(lab.write(NOTEBOOK | {"limit": GUARD, "hog": STOPPED}))
    lab.run("load", "limit", "hog")
    lab.button("hog", UNGUARDED).click()
    expect(lab.shown("hog", "runs: 1")).to_have_count(1)
    expect(lab.button("hog", UNGUARDED)).to_have_count(0)
    lab.tidy()
