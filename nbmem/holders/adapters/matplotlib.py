"""matplotlib figures: their data and their pixels.

One plot is thousands of small objects. Those are estimated, so that hundreds of figures can be scanned.
"""

import sys
from collections.abc import Iterator

from nbmem.holders.contents import Adapter, Content, Link, Role, Span
from nbmem.holders.objects import attributes
from nbmem.holders.passive import MISSING, attribute, is_a
from nbmem.units import KIB

_AXES_BYTES = 300 * KIB  # ticks, spines, labels and transforms: tracemalloc finds 270 KiB before a draw, 590 after
_BYTES_PER_PIXEL = 4
_OWNERS = ("figure", "_parent_figure", "_axes")
_MEMBERS = ("_localaxes", "_children", "child_axes", "subfigs", "images", "artists", "lines", "_paths")


def open_figures() -> list[tuple[str, object]]:
    """The figures that pyplot keeps open, each with the expression that gives it."""
    managers = attribute(attribute(sys.modules.get("matplotlib._pylab_helpers"), "Gcf"), "figs")
    return [
        (f"plt.figure({number})", attribute(attribute(manager, "canvas"), "figure"))
        for number, manager in (list(dict.items(managers)) if is_a(managers, dict) else [])
    ]


def _read_artist(artist: object) -> Iterator[Content]:
    for link in attributes(artist, Role.FIGURE):
        holds_data = is_a(link.value, "numpy.ndarray", "matplotlib.path.Path", "pandas.Series")
        if holds_data or link.attribute in _OWNERS or link.attribute in _MEMBERS:
            yield link


def _read_axes(axes: object) -> Iterator[Content]:
    yield Span("host", None, _AXES_BYTES, "figures", estimated=True)
    yield from _read_artist(axes)


def _read_figure(figure: object) -> Iterator[Content]:
    yield from _read_artist(figure)
    yield Link(None, attribute(attribute(figure, "canvas"), "renderer"), Role.FIGURE)


def _read_renderer(renderer: object) -> Iterator[Content]:
    if attribute(renderer, "_renderer") is MISSING:
        return  # its pixels could not be allocated
    pixels = int(attribute(renderer, "width")) * int(attribute(renderer, "height"))
    yield Span("host", None, pixels * _BYTES_PER_PIXEL, "figures")


ADAPTERS = (
    Adapter("matplotlib.figure.Figure", "figure", _read_figure),
    Adapter("matplotlib.axes._base._AxesBase", "other", _read_axes),
    Adapter("matplotlib.artist.Artist", "other", _read_artist),
    Adapter("matplotlib.backends.backend_agg.RendererAgg", "other", _read_renderer),
)
