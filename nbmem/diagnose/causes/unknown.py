"""nbmem could not tell where the memory went.

It takes a failure with no call of yours in its traceback, one whose account could not be taken, or a kernel's death.
`%%memprofile` at the top of the cell shows which line takes the memory.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding


def judge(facts: Facts) -> Finding:
    advice = Advice("Run the cell under `%%memprofile` to see which line takes the memory.")
    return Finding("unknown", "nbmem could not tell where the memory went.", advice=(advice,))
