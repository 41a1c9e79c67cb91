"""What a reader sees of a record, in plain text and in HTML."""

import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import nbmem.views  # noqa: F401 - registers the views
from nbmem.records import render

_VOID = {"img", "meta"}


class Page(HTMLParser):
    """The elements and the text of some HTML, which must be well nested."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self._open = [], "", []
        self.feed(html)
        assert not self._open

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))
        if name not in _VOID:
            self._open.append(name)

    def handle_endtag(self, name):
        assert self._open.pop() == name

    def handle_data(self, data):
        self.text += data

    def named(self, name):
        return [attributes for found, attributes in self.elements if found == name]

    def of_class(self, name):
        return [attributes for _, attributes in self.elements if f"nbmem-{name}" in attributes.get("class", "").split()]


def text(record):
    return render(record)["text/plain"]


def page(record):
    return Page(render(record)["text/html"])


def unfolded(record):
    """The text of a card's HTML while its fold is closed."""
    html = render(record)["text/html"]
    return Page(re.sub(r"<details><summary[^>]*>More: .*</details>", "", html)).text


def shows(record, *phrases):
    """Whether both forms say each phrase, in this order. Backticks and runs of spaces do not count."""
    pattern = ".*".join(re.escape(phrase) for phrase in phrases)
    forms = [" ".join(form.replace("`", "").split()) for form in (text(record), page(record).text)]
    return all(re.search(pattern, form) for form in forms)


def omits(record, phrase):
    return phrase not in text(record) and phrase not in page(record).text


def polylines(record):
    """The points of each line in the first static chart, by colour."""
    svg = ElementTree.fromstring(b64decode(page(record).named("img")[0]["src"].partition(",")[2]))
    return {
        line.get("stroke"): [tuple(map(int, point.split(","))) for point in line.get("points").split()]
        for line in svg.findall("{*}polyline")
    }
