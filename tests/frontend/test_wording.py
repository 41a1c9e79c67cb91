"""The kernel and the extension say figures and places in the same words."""

import json
from pathlib import Path
from urllib.parse import quote

import pytest

from nbmem.units import format_bytes
from nbmem.views import wording
from tests.frontend.server import EXTENSION

CASES = json.loads((Path(__file__).parents[1] / "fixtures/wording.json").read_text())
IN_PYTHON = {
    "formatBytes": format_bytes,
    "formatChange": wording.format_change,
    "formatPeak": lambda place: wording.format_peak(place["peak"], place["exact"]),
    "formatSeconds": wording.format_seconds,
    "formatWait": wording.format_wait,
    "placeTitle": wording.place_title,
}


@pytest.mark.parametrize("name", CASES)
def test_python(name):
    assert [[given, IN_PYTHON[name](given)] for given, _ in CASES[name]] == CASES[name]


@pytest.mark.browser
def test_javascript(browser):
    module = "data:text/javascript," + quote((EXTENSION / "wording.js").read_text(encoding="utf-8"))
    script = """async ([module, name, cases]) => {
        const wording = await import(module);
        return cases.map(([given]) => wording[name](given));
    }"""
    with browser.new_page() as page:
        for name, cases in CASES.items():
            assert page.evaluate(script, [module, name, cases]) == [said for _, said in cases], name
