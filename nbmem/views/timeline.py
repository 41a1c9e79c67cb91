"""Memory over time: a drawing without text, whose labels are HTML and so take the theme's colour."""

from binascii import b2a_base64
from collections.abc import Sequence
from typing import NamedTuple

from nbmem.records import Profile
from nbmem.units import format_bytes
from nbmem.views import colours
from nbmem.views.markup import image, tag

_WIDTH, _HEIGHT = 400, 84  # the drawing is stretched to the width of its box
_TOP = 16  # room for the scale's label
_MOST_POINTS = 100
_NEAR = 4  # the chart reaches up to the limit once the peak is within this factor of it


class Curve(NamedTuple):
    name: str
    colour: str
    seconds: Sequence[float]
    sizes: Sequence[int]


def curves(profile: Profile, place: str) -> list[Curve]:
    """The readings of one place: a device, or the kernel followed by its workers if they held anything."""
    samples = profile.timeline
    if place != "host":
        index = [device.name for device in profile.devices].index(place)
        seen = [sample for sample in samples if len(sample.devices) > index]
        return [Curve(place, colours.DEVICE, [one.seconds for one in seen], [one.devices[index] for one in seen])]
    seconds, workers = [sample.seconds for sample in samples], [sample.workers for sample in samples]
    kernel = Curve("kernel", colours.HOST, seconds, [sample.host for sample in samples])
    return [kernel, Curve("workers", colours.WORKERS, seconds, workers)] if any(workers) else [kernel]


def ceiling(peak: int, limit: int | None) -> int:
    """The top of a chart. A distant limit is left off, since it would flatten the curve."""
    return max(limit if limit and peak * _NEAR >= limit else 0, peak, 1)


def chart(lines: Sequence[Curve], peak: int, limit: int | None, *, label: str, duration: float, live: bool) -> str:
    """The first curve as an area and the rest as lines, under a rule at the limit, or else at the peak."""
    top = ceiling(max(peak, *(max(line.sizes, default=0) for line in lines)), limit)
    at_limit = limit is not None and 0 < limit <= top
    level = limit if limit and at_limit else top
    duration = max(duration, *(line.seconds[-1] if line.seconds else 0 for line in lines), 1e-9)
    shapes = _stroke(f"0,{_y(level, top)} {_WIDTH},{_y(level, top)}", colours.LIMIT if at_limit else colours.GREY, True)
    for index, line in enumerate(lines):
        if points := _points(line, duration, top):
            shapes += _stroke(points, line.colour, False) + ("" if index else _area(points, line.colour))
    scale = tag("div", "scale", f"{'limit ' if at_limit else ''}{format_bytes(level)}")
    return tag("div", "chart", _drawing(shapes, label, live) + scale)


def _drawing(shapes: str, label: str, live: bool) -> str:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" '
        f'width="100%" height="100%">{shapes}</svg>'
    )
    # An image blinks as it loads, and inline SVG does not survive an untrusted notebook. Live output is trusted.
    if live:
        return tag("div", "plot", svg, label=label)
    return image("plot", "data:image/svg+xml;base64," + b2a_base64(svg.encode(), newline=False).decode(), label)


def _y(size: int, top: int) -> int:
    return _HEIGHT - 1 - size * (_HEIGHT - 1 - _TOP) // top


def _points(line: Curve, duration: float, top: int) -> str:
    x_scale, y_scale, base = _WIDTH / duration, (_HEIGHT - 1 - _TOP) / top, _HEIGHT - 1
    seconds, sizes = line.seconds, line.sizes
    return " ".join([f"{seconds[at] * x_scale:.0f},{base - sizes[at] * y_scale:.1f}" for at in _thinned(sizes)])


def _thinned(sizes: Sequence[int]) -> Sequence[int]:
    """Which readings to draw: both ends, and the lowest and highest of each stretch, so that no spike is lost."""
    if len(sizes) <= _MOST_POINTS:
        return range(len(sizes))
    step = -(-2 * len(sizes) // _MOST_POINTS)
    chosen = {0, len(sizes) - 1}
    for start in range(0, len(sizes), step):
        stretch = sizes[start : start + step]
        chosen.update((start + stretch.index(min(stretch)), start + stretch.index(max(stretch))))
    return sorted(chosen)


def _stroke(points: str, colour: str, dashed: bool) -> str:
    pen = 'stroke-dasharray="4 3"' if dashed else 'stroke-width="1.5" stroke-linejoin="round"'
    return f'<polyline points="{points}" fill="none" stroke="{colour}" {pen} vector-effect="non-scaling-stroke"/>'


def _area(points: str, colour: str) -> str:
    left, right = points.partition(",")[0], points.rpartition(" ")[2].partition(",")[0]
    return f'<polygon points="{left},{_HEIGHT} {points} {right},{_HEIGHT}" fill="{colour}" fill-opacity="0.18"/>'
