"""What holds for every view: users' text stays text, and the HTML survives where notebooks are shown."""

import dataclasses
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmem.records import Edit, Record, render
from nbmem.views import code
from nbmem.views.markup import asset
from tests.views.reading import Page, page, text
from tests.views.samples import ALL

MARKUP = "<blink onclick=\"x\">&amp; '$a$' `</code>` \x1b[31m \udc80"
CHOICES = {"kind", "effect", "cause", "resource", "origins"}  # fields that hold no free text

every_record = pytest.mark.parametrize("record", ALL.values(), ids=ALL)


def with_text(value, extra):
    """A copy of a record, with `extra` at the start of all its free text."""
    if isinstance(value, Edit):
        splices = tuple(dataclasses.replace(one, text=extra + one.text) for one in value.splices)
        return Edit(with_text(value.cell, extra), splices)
    if isinstance(value, Record):
        names = {field.name for field in dataclasses.fields(value)} - CHOICES - {"timeline"}
        return dataclasses.replace(value, **{name: with_text(getattr(value, name), extra) for name in names})
    if isinstance(value, tuple):
        return tuple(with_text(item, extra) for item in value)
    return extra + value if value and isinstance(value, str) else value


@every_record
def test_markup_in_users_text_stays_text(record):
    marked = with_text(record, MARKUP)
    assert '<blink onclick="x">&amp;' in page(marked).text
    assert not page(marked).named("blink")
    assert not any("onclick" in attributes for _, attributes in page(marked).elements)
    for form in render(marked).values():
        assert not re.search("[\x00-\x09\x0b-\x1f]", form)
        form.encode()


@pytest.mark.parametrize("name", ["incident", "unknown", "profile", "holders", "history", "account"])
def test_very_long_text_is_clipped(name):
    record = ALL[name]
    if name == "incident":  # code to copy is never clipped
        record = dataclasses.replace(record, findings=record.findings[:1])
    assert len(render(with_text(record, "long " * 20_000))["text/html"]) < 100_000


@every_record
def test_html_needs_nothing_that_is_stripped_or_fetched(record):
    shown = page(record)
    assert {"tex2jax_ignore", "mathjax_ignore"} <= set(shown.elements[0][1]["class"].split())
    assert not shown.named("style") and not shown.named("script")
    assert bool(shown.named("svg")) == getattr(record, "running", False)
    assert all(image["alt"] and image["src"].startswith("data:") for image in shown.named("img"))
    assert all(track["aria-label"] for track in shown.of_class("track"))
    assert "`" not in shown.text and "\n" not in render(record)["text/html"]
    assert "\n\n\n" not in text(record)


def test_only_the_colour_of_text_depends_on_the_theme():
    assert set(re.findall(r"([\w-]+): var\(", asset("style.css"))) == {"color"}


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(["def ", "'''", '"', "f'{", "#", "\\", "<é>", "&", "%%", "!", "1", "\n", "\t", " "])))
def test_colouring_changes_no_character(tokens):
    source = "".join(tokens) + "x"
    assert Page(code.listing(source).html).text == source


def test_a_card_goes_without_colours_if_pygments_cannot_be_loaded(monkeypatch):
    coloured = page(ALL["incident"])
    code._lexer.cache_clear()
    monkeypatch.setitem(sys.modules, "pygments.lexers.python", None)
    plain = page(ALL["incident"])
    assert plain.text == coloured.text
    assert coloured.of_class("keyword") and not plain.of_class("keyword")


def test_views_import_little_and_plots_display_without_pyplot():
    script = """
import sys
import nbmem.records
before = set(sys.modules)
import nbmem.views
assert not {"pygments", "difflib", "matplotlib", "numpy"} & (set(sys.modules) - before)

from IPython.core.formatters import DisplayFormatter
from nbmem.records import Cell, HostUse, Profile
profile = Profile(Cell("x"), 0, 1, HostUse(1, 2, 3))
assert set(DisplayFormatter().format(profile)[0]) == {"text/plain", "text/html"}
assert "image/png" in DisplayFormatter().format(profile.plot())[0]
assert "matplotlib.pyplot" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
