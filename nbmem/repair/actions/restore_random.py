"""Put the generators of `random`, numpy and torch's CPU back as the failed statement found them."""

from nbmem.repair.workbench import Workbench


def apply(bench: Workbench) -> None:
    bench.marks.restore_random_states()
