"""earlyoom, a service that ends the largest process while the machine still has memory left: a tenth, by default."""

import re
from contextlib import suppress
from typing import NamedTuple

from nbmem.probes.procfs import Usage, kib_sum, process_ids, read_file

_DEFAULT_PERCENT = 10


class EarlyOom(NamedTuple):
    reserve: int  # the free memory and swap at which it acts

    def limit(self, machine: Usage) -> Usage:
        return Usage("earlyoom", machine.total - self.reserve, machine.used)


def find_earlyoom(proc: str = "/proc") -> EarlyOom | None:
    """None where it does not run, or runs outside the container."""
    with suppress(OSError, ValueError):
        for pid in process_ids(proc):
            if read_file(f"{proc}/{pid}/comm").strip() == b"earlyoom":
                options, info = read_file(f"{proc}/{pid}/cmdline").replace(b"\0", b" "), read_file(f"{proc}/meminfo")
                memory = _threshold(options, b"m", kib_sum(info, b"MemTotal"))
                # It waits until both are low, and by the time that swap is in use, memory is.
                swap = _threshold(options, b"s", kib_sum(info, b"SwapTotal"))
                return EarlyOom(memory + swap if swap < kib_sum(info, b"SwapTotal") else memory)
    return None


def _threshold(options: bytes, letter: bytes, total: int) -> int:
    """The small letter gives a percentage and the capital gives KiB. Of the two, the lower holds."""
    given = re.findall(rb" -(%s) *([\d.]+)" % letter, options, re.IGNORECASE)
    sizes = (float(number) * (total / 100 if option == letter else 1024) for option, number in given)
    return int(min(sizes, default=total * _DEFAULT_PERCENT / 100))
