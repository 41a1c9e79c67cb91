"""Reads the stacks that faulthandler wrote, and finds the cell's line in them."""

import re
from typing import NamedTuple

_HEADER = re.compile(r"^(?:Stack|Thread|Current thread)\b.*:$", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_SPAWNER = re.compile(r"multiprocessing[/\\]popen_(spawn_\w+|forkserver)\.py$")


class DumpedFrame(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def runs_a_cell(self) -> bool:
        return self.function == "run_code" and self.file.endswith("interactiveshell.py")


def last_stack(text: str) -> list[DumpedFrame]:
    """The last whole stack of the thread that ran the cell, innermost frame first."""
    for dump in reversed(_HEADER.split(text)):
        stack = [DumpedFrame(file, int(line), function) for file, line, function in _FRAME.findall(dump)]
        if any(frame.runs_a_cell for frame in stack[1:]):
            return stack
    return []


def position_in_cell(stack: list[DumpedFrame], source: str) -> tuple[int, str] | None:
    """The line, as the editor numbers it, and the function of the innermost frame that is in the running cell."""
    runners = [depth for depth, frame in enumerate(stack) if frame.runs_a_cell]
    if not runners or runners[0] == 0:
        return None
    inside = stack[: runners[0]]
    timed = [frame for frame in inside if frame.file.startswith(("<timed", "<magic-timeit"))]
    frame = next(frame for frame in inside if frame.file == (timed or inside)[-1].file)
    # IPython drops blank lines from the top of a cell, and a cell magic runs the text below its own line.
    lines = source.splitlines()
    blank = next((number for number, line in enumerate(lines) if line.strip()), 0)
    magics = next((number for number, line in enumerate(lines[blank:]) if not line.startswith("%%")), 0)
    if timed and (not magics or timed[-1].file.startswith("<magic-timeit")):
        frame, magics = inside[-1], 0
    line = frame.line + blank + min(magics, len(runners) - 1 + bool(timed))
    return (line, frame.function) if 0 < line <= len(lines) else None


def is_spawning(stack: list[DumpedFrame]) -> bool:
    return any(_SPAWNER.search(frame.file) for frame in stack)


def is_inside(stack: list[DumpedFrame], package: str) -> bool:
    return any(package in re.split(r"[/\\]", frame.file)[:-1] for frame in stack)
