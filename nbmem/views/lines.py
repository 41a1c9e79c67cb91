"""A profile's source lines, with the rise of each and what it kept."""

from collections.abc import Sequence

from nbmem.records import LineUse, Profile
from nbmem.units import MIB, plural
from nbmem.views import colours
from nbmem.views.bars import metered
from nbmem.views.blocks import Column, Row, mark, notes, table
from nbmem.views.code import code_line
from nbmem.views.markup import GAP, NOTHING, Piece, block, inline, span, stack, words
from nbmem.views.wording import format_change

_MOST_LINES = 60
_NOISE = MIB  # smaller changes come from the interpreter's own allocator
_COLUMNS = [
    Column("Line", "figure"),
    Column("Host rise", "metered"),
    Column("Host kept", "figure"),
    Column("GPU rise", "metered"),
    Column("GPU kept", "figure"),
    Column("Source"),
]


def lines_view(profile: Profile) -> Piece:
    """One table: the cell's own lines, then those of each function that it called."""
    shown = sorted(profile.lines, key=_weight, reverse=True)[:_MOST_LINES]
    if not shown:
        return NOTHING
    host, device = max(line.host_rise for line in shown), max(line.device_rise or 0 for line in shown)
    rows: list[Row] = []
    for (cell, function), lines in _grouped(shown).items():
        if cell or function:
            rows.append(f"`{function}` in {cell or profile.cell.label}" if function else f"{cell}")
        rows += [_row(line, host, device) for line in lines]
    return stack(GAP, block("paragraph", table(_COLUMNS, rows)), notes(_explanations(profile.lines, shown)))


def _weight(line: LineUse) -> int:
    return max(line.host_rise, abs(line.host_kept), line.device_rise or 0, abs(line.device_kept or 0))


def _grouped(lines: Sequence[LineUse]) -> dict[tuple[str | None, str | None], list[LineUse]]:
    groups: dict[tuple[str | None, str | None], list[LineUse]] = {(None, None): []}
    # The length comes first so that In[9] precedes In[10].
    for line in sorted(lines, key=lambda line: (len(line.cell or ""), line.cell or "", line.line)):
        groups.setdefault((line.cell, line.function), []).append(line)
    return groups


def _row(line: LineUse, largest_host: int, largest_device: int) -> list[Piece]:
    loop = mark("somewhere in this loop", "caution") if line.whole_loop else NOTHING
    return [
        span("quiet", words(str(line.line))),
        _rise(line.host_rise, largest_host, colours.HOST),
        _kept(line.host_kept),
        _rise(line.device_rise, largest_device, colours.DEVICE),
        _kept(line.device_kept),
        inline(code_line(line.source, 100), loop, between="  "),
    ]


def _rise(size: int | None, largest: int, colour: str) -> Piece:
    return metered(format_change(size), size, largest, colour) if size and size >= _NOISE else NOTHING


def _kept(size: int | None) -> Piece:
    return words(format_change(size)) if size and abs(size) >= _NOISE else NOTHING


def _explanations(lines: Sequence[LineUse], shown: Sequence[LineUse]) -> list[str]:
    if max(map(_weight, shown)) < _NOISE:
        return ["No line changed memory by as much as 1 MiB."]
    texts = ["Rise is the peak above the line's start; kept is what it left behind."]
    if any(line.whole_loop for line in shown):
        texts.append("A marked loop ran too fast to trace line by line, so its figures are for the whole loop.")
    if len(lines) > len(shown):
        texts.append(f"Not shown: {plural(len(lines) - len(shown), 'line')} with smaller figures.")
    return texts
