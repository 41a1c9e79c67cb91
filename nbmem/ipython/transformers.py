"""Changes to a cell's text before IPython compiles it. Front ends also call these for completion, so they only read."""

import re
from collections.abc import Callable
from contextlib import suppress

from IPython.core.error import UsageError

from nbmem.ipython.arguments import HelpWanted, parse_request
from nbmem.session import Request
from nbmem.source.masking import header_length, split_lines

_MEMPROFILE = re.compile(r"\s*%%memprofile(?:\s+(.*?))?\s*")
_FIX = re.compile(r"\s*%nbmem\s+(fix\b.*?)\s*")


def request_of(source: str) -> Request | None:
    """The options of the cell's `%%memprofile` line, if it has a valid one."""
    if "%%memprofile" not in source[:1000]:
        return None
    lines = split_lines(source[:1000].lstrip())
    return next(filter(None, map(_request_on, lines[: header_length(lines)])), None)


def _request_on(line: str) -> Request | None:
    with suppress(UsageError, HelpWanted):
        if match := _MEMPROFILE.fullmatch(line):
            return parse_request(match[1] or "")
    return None


def comment_out_memprofile(lines: list[str]) -> list[str]:
    """The cell then runs as any other: `await`, `;`, line numbers and the error status are IPython's own.

    A line with bad options stays, and reaches the real magic, which says what is wrong.
    """
    if not lines or _request_on(lines[0]) is None:
        return lines
    body = next((index for index in range(1, len(lines)) if lines[index].strip()), 0)
    return lines[body:] if body and lines[body].startswith("%%") else ["# " + lines[0], *lines[1:]]


def awaiting_fix(fix_awaits: Callable[[], bool]) -> Callable[[list[str]], list[str]]:
    """A cell with top-level `await` can only be resumed from a cell that awaits."""

    def transform(lines: list[str]) -> list[str]:
        if len(lines) < 10 and (match := _FIX.fullmatch("".join(lines))) and fix_awaits():
            return [f"await get_ipython().magics_manager.registry['NbMemMagics'].awaited({match[1]!r})\n"]
        return lines

    return transform
