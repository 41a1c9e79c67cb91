"""matplotlib figures were made and never closed.

**Evidence.** pyplot keeps every figure, with a copy of its data and its pixels, until it is closed. Several figures
that no variable holds add up to enough to cover the shortfall. With the inline backend they are closed only when the
cell ends, which is too late for a long loop.

**Fix.** nbmem adds `plt.close(fig)` where the loop or function has finished with each figure, and `gc.collect()`,
since a figure is full of reference cycles. With the inline backend it adds `plt.show()` first, so that the figures
still appear. Figures left open by earlier cells are closed instead, which loses those that were not saved.
"""

import gc
import sys
from dataclasses import dataclass

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.in_the_way import weigh
from nbmem.diagnose.rewrites.closed_figures import Opening, close_each, find_openings
from nbmem.holders.graph import Root
from nbmem.holders.passive import instance_dict, is_a, library_class
from nbmem.holders.scanning import scan
from nbmem.profile.statement_state import OPEN_FIGURES
from nbmem.records import Action, Advice, Finding, Fix, Strength
from nbmem.source.editing import UnsafeEdit
from nbmem.units import format_bytes, plural

_FEWEST_FIGURES = 3
_SECONDS = 0.2
_PATTERN = "fig, ax = plt.subplots()\n...\nfig.savefig(path)\nplt.close(fig)\ngc.collect()"


@dataclass(frozen=True)
class Figures:
    count: int
    bytes: int
    inline: bool


def collect(live: Live) -> Figures | None:
    """The inline backend has closed a failed cell's figures by now, so they are looked for among the garbage too."""
    pyplot, figure = sys.modules.get("matplotlib.pyplot"), library_class("matplotlib.figure", "Figure")
    if pyplot is None or figure is None or live.evidence.place != "host":
        return None
    figures = _instances(figure)
    if len(figures) < _FEWEST_FIGURES:
        return None
    # Closing a figure parts it from its canvas, so its pixels are looked for by themselves.
    parts = [*figures, *_instances(library_class("matplotlib.backends.backend_agg", "RendererAgg"))]
    rows = scan([Root(f"part {index}", one, "library") for index, one in enumerate(parts)], seconds=_SECONDS)
    backend = instance_dict(instance_dict(pyplot).get("_backend_mod")).get("__name__")
    inline = "inline" in str(backend or sys.modules["matplotlib"].get_backend())
    return Figures(len(figures), rows.part("figures"), inline)


def _instances(cls: type | None) -> list[object]:
    return [one for one in gc.get_referrers(cls) if is_a(one, cls)] if cls else []


def judge(evidence: Evidence) -> Finding | None:
    if (figures := evidence.fact(Figures)) is None:
        return None
    # A variable such as `fig` holds the latest one; a list that holds them all is a cause of its own.
    in_variables = sum(row.part("figures") for row in evidence.held if not row.hidden)
    earlier = int(evidence.at_start.get(OPEN_FIGURES, 0))
    made_now = figures.bytes * max(0, figures.count - earlier) // figures.count
    strength = weigh(evidence, figures.bytes, made_now)
    if strength is None or 2 * in_variables > figures.bytes:
        return None
    if 2 * earlier >= figures.count:
        return _left_by_earlier_cells(figures, strength)
    openings = find_openings(evidence)
    makers = [opening.maker for opening in openings]
    subject = f"{openings[0].subject} opens a figure each time and never closes it" if openings else "Figures pile up"
    summary = f"{subject}: {plural(figures.count, 'figure')} held about {format_bytes(figures.bytes)}."
    fixes = _closing_each(openings, figures, evidence)
    advice = () if fixes else (Advice("Close each figure when you have finished with it.", _PATTERN),)
    functions = [opening.function.name for opening in openings if opening.function]
    return Finding("open-figures", summary, (*makers, *functions), fixes, advice, strength, figures.bytes)


def _closing_each(openings: list[Opening], figures: Figures, evidence: Evidence) -> tuple[Fix, ...]:
    try:
        edits = close_each(openings, evidence, show=figures.inline)
    except UnsafeEdit:
        return ()
    close = Action("close_figures", "Close the figures that the failed run opened", {"earlier_too": False})
    frees = figures.bytes - figures.bytes // figures.count
    return (Fix("Close each figure after use", "same-results", frees=frees, edits=edits, actions=(close,)),)


def _left_by_earlier_cells(figures: Figures, strength: Strength) -> Finding:
    title = "Close the open figures"
    fix = Fix(
        title,
        "discards-data",
        note="A figure that was not saved, and that no variable holds, is lost.",
        frees=figures.bytes,
        actions=(Action("close_figures", title, {"earlier_too": True}),),
        lasting_code='plt.close("all")\ngc.collect()',
    )
    summary = (
        f"Earlier cells left figures open, and `pyplot` keeps each until it is closed: "
        f"{plural(figures.count, 'figure')} hold about {format_bytes(figures.bytes)}."
    )
    return Finding("open-figures", summary, ("plt.get_fignums()",), (fix,), (), strength, figures.bytes)
