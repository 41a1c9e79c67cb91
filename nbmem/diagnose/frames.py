"""A failure's frames as plain data: the kernel's own, and a worker's, which arrive as text."""

import ast
import linecache
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from types import FrameType, TracebackType

from nbmem import tracebacks
from nbmem.diagnose.errors.parse import message_of
from nbmem.diagnose.evidence import Frame
from nbmem.holders.catalog import describe
from nbmem.holders.passive import MISSING, resolve
from nbmem.records import Cell, Value
from nbmem.source.masking import has_code_besides, header_length, split_lines
from nbmem.source.notebook import TIMED_FILES, Notebook
from nbmem.source.parsing import Span

_OUTER_FRAMES, _INNER_FRAMES = 30, 70
_MOST_VALUES = 300
_LONGEST_LINE = 2000
_TEXT_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_TIME_MAGIC = re.compile(r"[^#%]*%time\s")


def capture_frames(
    error: BaseException, cause: BaseException, cell: Cell, notebook: Notebook
) -> list[tuple[Frame, FrameType | None]]:
    """From the cell down to `cause`, the link of the error's chain that ran out of memory."""
    pairs: list[tuple[Frame, FrameType | None]] = []
    for entry in _joined_entries(error, cause):
        code = entry.tb_frame.f_code
        frame = _locate(code.co_filename, tracebacks.function_name(code), entry.tb_lineno or 0, notebook, entry)
        if not pairs and frame and frame.filename in TIMED_FILES and frame.cell is None:
            frame = _timed_line(cell) or frame
        if frame is not None:
            module = str(entry.tb_frame.f_globals.get("__name__", ""))
            pairs.append((replace(frame, module=module, values=_values(frame, entry.tb_frame)), entry.tb_frame))
    texts = (_TEXT_FRAME.findall(message_of(linked)) for linked in reversed(tracebacks.chain(error)))
    for filename, line, function in next(filter(None, texts), [])[-_INNER_FRAMES:]:
        if frame := _locate(filename, function, int(line), notebook):
            pairs.append((replace(frame, in_worker=True), None))
    return pairs


def _joined_entries(error: BaseException, cause: BaseException) -> list[TracebackType]:
    entries = list(tracebacks.entries(error))
    if cause is not error and (inner := list(tracebacks.entries(cause))):
        # The cause's traceback starts at the frame that caught it.
        shared = next((index for index, entry in enumerate(entries) if entry.tb_frame is inner[0].tb_frame), None)
        entries = entries[:shared] + inner
    return (
        entries if len(entries) <= _OUTER_FRAMES + _INNER_FRAMES else entries[:_OUTER_FRAMES] + entries[-_INNER_FRAMES:]
    )


def _locate(
    filename: str, function: str, line: int, notebook: Notebook, entry: TracebackType | None = None
) -> Frame | None:
    compiled = linecache.getline(filename, line)
    if (origin := notebook.origin(filename, function, line)) is None:
        return Frame(
            filename, function, line, compiled.rstrip()[:_LONGEST_LINE], is_users=tracebacks.is_users_file(filename)
        )
    lines, editor_line = split_lines(origin.cell.source), origin.line(line)
    if not header_length(lines) < editor_line <= len(lines):
        return None  # the call of a cell magic, whose body has the next frame
    text = lines[editor_line - 1].rstrip()
    same_columns = not compiled or len(compiled.rstrip()) == len(text)
    span = _span(entry) if entry and same_columns else None
    if span:
        span = span._replace(line=origin.line(span.line), end_line=origin.line(span.end_line))
    return Frame(filename, function, editor_line, text[:_LONGEST_LINE], cell=origin.cell, span=span, is_users=True)


def _timed_line(cell: Cell) -> Frame | None:
    """IPython 7's `%time` catches the error, so the cell has no frame in the traceback, and it runs on."""
    lines = split_lines(cell.source)
    numbers = [number for number, text in enumerate(lines, 1) if _TIME_MAGIC.match(text)]
    if len(numbers) != 1:
        return None
    [number] = numbers
    text = lines[number - 1].rstrip()
    # A fix must not resume ahead of statements that have run since, so those leave the frame without its cell.
    ran_on = text[0].isspace() or has_code_besides("".join(lines[number:]))
    return Frame(cell.label, "<module>", number, text[:_LONGEST_LINE], cell=None if ran_on else cell, is_users=True)


def _span(entry: TracebackType) -> Span | None:
    if positions := getattr(entry.tb_frame.f_code, "co_positions", None):
        line, end_line, column, end_column = next(islice(positions(), entry.tb_lasti // 2, None), (None,) * 4)
        known = line and end_line and column is not None and end_column is not None
        return Span(line, column, end_line, end_column) if known else None  # type: ignore[arg-type]
    with suppress(Exception):  # Python 3.10 records no columns
        from executing import Source

        return Span.of(Source.executing(entry).node)  # type: ignore[arg-type]
    return None


def _values(frame: Frame, live: FrameType) -> Mapping[str, Value]:
    own = {} if frame.function == "<module>" else dict(islice(live.f_locals.items(), _MOST_VALUES))
    values = {name: describe(value) for name, value in own.items()}
    if (parsed := frame.parsed) and (node := frame.node):
        scope = parsed.scope_of(node)
        paths = (found for found in ast.walk(scope) if isinstance(found, ast.Name | ast.Attribute | ast.Subscript))
        for path in islice(paths, 4 * _MOST_VALUES):
            if (value := resolve(path, own, live.f_globals)) is not MISSING and (
                text := ast.unparse(path)
            ) not in values:
                values[text] = describe(value)
    return values
