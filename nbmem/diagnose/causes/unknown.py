"""nbmem could not tell where the memory went.

This is rare: it takes a failure with no line of yours in its traceback, or one whose account could not be taken.
`%%memprofile` at the top of the cell shows which line takes the memory.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding


def judge(facts: Facts) -> Finding:
    advice = Advice("Run the cell under `%%memprofile` to see which line takes the memory.")
    return Finding("unknown", "nbmem could not tell where the memory went.", advice=(advice,))
