"""matplotlib's open figures, and the code that keeps opening them."""

import ast
import gc
import sys
from collections.abc import Iterator
from typing import NamedTuple

from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.graph import Root
from nbmem.holders.passive import instance_dict, is_a, library_class
from nbmem.holders.scanning import scan
from nbmem.profile.statement_state import OPEN_FIGURES
from nbmem.source.names import calls, root_name
from nbmem.source.parsing import Function, Loop, ParsedCell

MAKERS = ("figure", "subplots", "subplot_mosaic", "matshow")

_FEWEST_FIGURES = 3
_SECONDS = 0.2


class Figures(NamedTuple):
    number: int
    bytes: int
    earlier: int  # how many were open as the cell began
    in_variables: int  # bytes
    inline: bool
    makers: tuple[str, ...]  # "plt.subplots"
    function: str  # in which the first of those is called

    @property
    def are_old(self) -> bool:
        return 2 * self.earlier >= self.number


class Opening(NamedTuple):
    """A call that opens a figure, in code that can run many times."""

    parsed: ParsedCell
    call: ast.Call
    block: Loop | Function  # the innermost around it


def measure_figures(scene: Scene) -> Figures | None:
    """The inline backend has closed a failed cell's figures by now, so they are looked for among the garbage too."""
    pyplot, figure = sys.modules.get("matplotlib.pyplot"), library_class("matplotlib.figure", "Figure")
    if pyplot is None or scene.place != "host" or len(figures := _instances(figure)) < _FEWEST_FIGURES:
        return None
    # Closing a figure parts it from its canvas, so its pixels are looked for by themselves.
    parts = [*figures, *_instances(library_class("matplotlib.backends.backend_agg", "RendererAgg"))]
    rows = scan([Root(f"part {index}", one, "library") for index, one in enumerate(parts)], seconds=_SECONDS)
    backend = instance_dict(instance_dict(pyplot).get("_backend_mod")).get("__name__")
    opened = find_openings(scene)
    function = opened[0].parsed.function_of(opened[0].call) if opened else None
    return Figures(
        number=len(figures),
        bytes=rows.part("figures"),
        earlier=int(scene.at_start.get(OPEN_FIGURES, 0)),
        in_variables=sum(row.part("figures") for row in scene.held if not row.hidden or "frame" in row.origins),
        inline="inline" in str(backend or sys.modules["matplotlib"].get_backend()),
        makers=tuple(ast.unparse(opening.call.func) for opening in opened),
        function=function.name if function else "",
    )


def find_openings(scene: Scene) -> list[Opening]:
    """`fig.subplots()` adds axes to a figure that exists, so only pyplot's own functions count."""
    found = repeated_calls(scene, *MAKERS)
    return [
        one
        for one in found
        if is_a(scene.program.lookup(root_name(one.call.func) or ""), "types.ModuleType", "types.FunctionType")
    ]


def repeated_calls(scene: Scene, *names: str) -> Iterator[Opening]:
    for parsed, statement in scene.program.ahead.code:
        for call in calls(statement, *names):
            if block := next((node for node in parsed.ancestors(call) if isinstance(node, Loop | Function)), None):
                yield Opening(parsed, call, block)


def _instances(cls: type | None) -> list[object]:
    return [one for one in gc.get_referrers(cls) if is_a(one, cls)] if cls else []
