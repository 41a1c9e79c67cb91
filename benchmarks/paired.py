"""nbmem's cost to loops, in one kernel that loads and unloads it. Two bare kernels differ by more than that cost."""

import statistics

from benchmarks.footprint import fresh_kernel
from benchmarks.overhead import LOOPS, SET_UP, seconds
from benchmarks.table import print_table
from tests.kernel import Kernel

# The cell that comes first, and the line at the top of the timed one.
MODES = {
    "bare": ("%unload_ext nbmem", ""),
    "bare, again": ("%unload_ext nbmem", ""),
    "nbmem": ("%load_ext nbmem", ""),
    "`%%memprofile`": ("%load_ext nbmem", "%%memprofile\n"),
}
ROUNDS = 40
SETTLE = "__import__('time').sleep(0.1)"  # the monitor starts or exits meanwhile


def ratios(kernel: Kernel, body: str) -> dict[str, float]:
    names, rounds = list(MODES), []
    for _ in range(ROUNDS):
        names, times = names[1:] + names[:1], {}
        for name in names:
            kernel.ok(MODES[name][0], SETTLE)
            times[name] = seconds(kernel, MODES[name][1] + body)
        rounds.append(times)
    return {name: statistics.median(times[name] / times["bare"] for times in rounds) for name in MODES}


if __name__ == "__main__":
    with fresh_kernel(SET_UP) as kernel:
        columns = [ratios(kernel, body) for body in LOOPS.values()]
    print_table(["", *LOOPS], ([name, *(f"{column[name]:.2f}×" for column in columns)] for name in list(MODES)[1:]))
