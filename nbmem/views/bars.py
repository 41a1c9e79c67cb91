"""Bars made of plain boxes, which every sanitizer lets through."""

from collections.abc import Sequence

from nbmem.records import Part
from nbmem.units import MIB, format_bytes
from nbmem.views import colours
from nbmem.views.markup import NOTHING, Piece, tag, words

_TEXT_WIDTH = 20


def _percent(size: int, whole: int) -> str:
    # Rounded down, since segments that add up to more than the track would wrap.
    return f"{min(10_000, max(0, size) * 10_000 // max(whole, 1)) / 100}%"


def _segment(size: int, whole: int, colour: str, opacity: float = 1) -> str:
    return tag("div", "segment", style=f"width:{_percent(size, whole)};background-color:{colour};opacity:{opacity}")


def key(colour: str, html: str) -> str:
    """One entry of a legend."""
    return tag("span", "key", tag("span", "swatch", style=f"background-color:{colour}") + html)


def visible(parts: Sequence[Part]) -> list[Part]:
    """The parts that are more than a speck beside the others."""
    speck = min(MIB, sum(part.bytes for part in parts) // 1000)
    return [part for part in parts if part.bytes > speck]


def parts_bar(parts: Sequence[Part], total: int | None) -> Piece:
    """What fills a place, with its legend. The bar's empty end is the room left."""
    parts = visible(parts)
    if not parts:
        return NOTHING
    whole = max(total or 0, sum(part.bytes for part in parts))
    segments, legend, entries = [], [], []
    for part, colour in zip(parts, colours.of_parts([part.label for part in parts]), strict=True):
        label, size = words(part.label, 60), format_bytes(part.bytes)
        segments.append(_segment(part.bytes, whole, colour))
        legend.append(key(colour, f"{tag('span', 'quiet', label.html)} {size}"))
        entries.append(f"{label.text} {size}")
    track = tag("div", "track", "".join(segments), label=", ".join(entries))
    return Piece(f"[ {' | '.join(entries)} ]", f"{track}<div>{' '.join(legend)}</div>")


def gauge(now: int, workers: int, peak: int, limit: int | None, colour: str) -> Piece:
    """Use against a limit, with the workers' on top, and paler up to the peak. Without a limit the peak fills it."""
    used = now + workers
    reach = max(peak, used)
    whole = max(limit or 0, reach, 1)
    solid, pale = round(_TEXT_WIDTH * used / whole), round(_TEXT_WIDTH * reach / whole)
    text = f"[{('#' * solid).ljust(pale, '=').ljust(_TEXT_WIDTH, '.')}]"
    shares = ((now, colour, 1), (workers, colours.WORKERS, 1), (reach - used, colour, 0.4))
    segments = "".join(_segment(size, whole, paint, opacity) for size, paint, opacity in shares if size)
    label = f"{format_bytes(used)} in use, limit {format_bytes(limit)}"
    return Piece(text, tag("div", "track thin", segments, label=label))


def metered(text: str, size: int, largest: int, colour: str) -> Piece:
    """A figure in a table, with a small bar that compares it with the largest."""
    fill = tag("span", "fill", style=f"width:{_percent(size, largest)};background-color:{colour}") if size > 0 else ""
    return Piece(text, text + tag("span", "meter", fill))
