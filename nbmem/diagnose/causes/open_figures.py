"""matplotlib figures were made and never closed.

**Evidence.** pyplot keeps every figure, with a copy of its data and its pixels, until it is closed. Several figures
that no variable holds add up to enough to cover the shortfall. With the inline backend they are closed only when the
cell ends, which is too late for a long loop.

**Fix.** nbmem adds `plt.close(fig)` where the loop or function has finished with each figure, and `gc.collect()`,
since a figure is full of reference cycles. With the inline backend it adds `plt.show()` first, so that the figures
still appear. Figures left open by earlier cells are closed instead, which loses those that were not saved.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.in_the_way import could_help, is_enough
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes, plural

_CLOSE_EACH = Advice(
    "Close each figure when you have finished with it.",
    "fig, ax = plt.subplots()\n...\nfig.savefig(path)\nplt.close(fig)\ngc.collect()",
)


def judge(facts: Facts) -> Finding | None:
    # A variable such as `fig` holds the latest one; a list that holds them all is a cause of its own.
    if (
        not (figures := facts.figures)
        or not could_help(facts, figures.bytes)
        or 2 * figures.in_variables > figures.bytes
    ):
        return None
    amount = f"{plural(figures.number, 'figure')} held about {format_bytes(figures.bytes)}."
    culprits = (*figures.makers, *filter(None, [figures.function]))
    if figures.are_old:
        subject, culprits = (
            "Earlier cells left figures open, and `pyplot` keeps each until it is closed",
            ("plt.get_fignums()",),
        )
    elif figures.makers:
        where = f"`{figures.function}()`" if figures.function else "the loop"
        subject = f"`{figures.makers[0]}` in {where} opens a figure each time and never closes it"
    else:
        subject = "Figures pile up"
    made_now = figures.bytes * max(0, figures.number - figures.earlier) // figures.number
    # What the loop took beside them, such as the heap's holes, comes with each figure too.
    unneeded = is_enough(facts, figures.bytes, made_now) or 3 * made_now >= max(facts.work, 3 * facts.shortfall)
    return Finding(
        "open-figures", f"{subject}: {amount}", culprits, (), (_CLOSE_EACH,), bytes=figures.bytes, unneeded=unneeded
    )
