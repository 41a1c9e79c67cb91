"""The line meter's tallies, as lines of the user's cells."""

import ast
from collections.abc import Mapping

from nbmem.profile.line_meter import Place, Tally
from nbmem.records import Cell, LineUse
from nbmem.source.masking import header_length, split_lines
from nbmem.source.notebook import Notebook
from nbmem.source.parsing import Loop, parse

MOST_LINES = 500


def line_uses(
    tallies: Mapping[Place, Tally], cell: Cell, notebook: Notebook, *, untraced_to_frame_end: bool
) -> tuple[LineUse, ...]:
    """The cell's own lines first, then those of other cells."""
    origins = {}
    uses: dict[tuple[Cell, int], LineUse] = {}
    largest = sorted(tallies, key=lambda place: -max(tallies[place].host_rise, tallies[place].device_rise or 0))
    for place in largest[:MOST_LINES]:
        if place[:2] not in origins:
            origins[place[:2]] = notebook.origin(*place[:3])
        if (origin := origins[place[:2]]) is None:
            continue
        line, lines = origin.line(place.line), split_lines(origin.cell.source)
        if place.untraced_from:
            line = _head_of_untraced(origin.cell, line, place, untraced_to_frame_end)
        elif line <= header_length(lines):
            continue  # a `%%time` line would only repeat the largest figure beneath it
        if line > len(lines):
            continue
        tally = tallies[place]
        use = LineUse(
            line=line,
            source=lines[line - 1].rstrip()[:300],
            host_rise=tally.host_rise,
            device_rise=tally.device_rise,
            host_kept=tally.host_kept,
            device_kept=tally.device_kept,
            cell=None if origin.cell == cell else origin.cell.label,
            function=None if place.function.startswith("<") else place.function,
            whole_loop=place.untraced_from and _heads_block(origin.cell, line),
        )
        uses[origin.cell, line] = _combined(uses[origin.cell, line], use) if (origin.cell, line) in uses else use
    return tuple(uses[key] for key in sorted(uses, key=lambda key: (key[0] != cell, key[0].count or 0, key[1])))


def _head_of_untraced(cell: Cell, line: int, place: Place, to_frame_end: bool) -> int:
    """The first line of the smallest block that surely holds all that ran untraced."""
    if (parsed := parse(cell)) is None or (statement := parsed.statement_at(line)) is None:
        return line
    function = parsed.function_of(statement)
    chain = [statement, *parsed.ancestors(statement)]
    blocks = [node for node in chain[: chain.index(function or parsed.tree)] if isinstance(node, ast.stmt)]
    head = [statement, *(node for node in blocks if isinstance(node, Loop))][-1]
    if not to_frame_end:
        return head.lineno
    # Outside a function each top-level statement has a frame of its own, except under %%time.
    scope = function or (parsed.tree if place.filename.startswith("<timed") else blocks[-1])
    later = (node for node in ast.walk(scope) if getattr(node, "lineno", 0) > (head.end_lineno or 0))
    if any(isinstance(node, ast.Call | ast.BinOp | ast.comprehension) for node in later):
        return getattr(scope, "lineno", header_length(parsed.lines) or line)
    return head.lineno


def _heads_block(cell: Cell, line: int) -> bool:
    statement = parsed.statement_at(line) if (parsed := parse(cell)) else None
    return statement is None or hasattr(statement, "body")


def _combined(first: LineUse, second: LineUse) -> LineUse:
    on_device = first.device_rise is not None or second.device_rise is not None
    return LineUse(
        line=first.line,
        source=first.source,
        host_rise=max(first.host_rise, second.host_rise),
        device_rise=max(first.device_rise or 0, second.device_rise or 0) if on_device else None,
        host_kept=first.host_kept + second.host_kept,
        device_kept=(first.device_kept or 0) + (second.device_kept or 0) if on_device else None,
        cell=first.cell,
        function=first.function or second.function,
        whole_loop=first.whole_loop or second.whole_loop,
    )
