"""What each profiler adds to a cell, against a bare kernel. The tools take turns, so that noise meets them all."""

import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.table import print_table
from tests.kernel import Kernel

SET_UP = """\
import numpy as np, torch
torch.set_num_threads(1)
column, batch = np.random.rand(1_000_000), torch.randn(64, 128)
net = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
adam = torch.optim.Adam(net.parameters())
alive = [[] for _ in range(1_000_000)]
"""
# Each tool's loading cell, and the line that it needs at the top of a cell.
TOOLS = {
    "bare": ("pass", ""),
    "bare, again": ("pass", ""),
    "nbmem": ("%load_ext nbmem", ""),
    "`%%memprofile`": ("%load_ext nbmem", "%%memprofile\n"),
    "ipyexperiments": ("from ipyexperiments import IPyExperimentsCPU\nexperiment = IPyExperimentsCPU()", ""),
    "`%%memit`": ("%load_ext memory_profiler", "%%memit\n"),
    "`%%memray_flamegraph`": ("%load_ext memray", "%%memray_flamegraph\n"),
}
LOOPS = {
    "Python loop": "total = 0\nfor i in range(5_000_000):\n    total += i & 3",
    "numpy loop": "for _ in range(60):\n    ordered = np.sort(column * 2 + 1)",
    "torch loop": "for _ in range(1000):\n    adam.zero_grad()\n    net(batch).std().backward()\n    adam.step()",
}
EMPTY_ROUNDS, LOOP_ROUNDS = 200, 21
SLOW_TOOL_ROUNDS = 5  # the peers' costs are far above the noise, and they would take most of the time


def seconds(kernel: Kernel, code: str) -> float:
    start = time.perf_counter()
    kernel.ok(code)
    return time.perf_counter() - start


def take_turns(kernels: dict[str, Kernel], body: str, rounds: int) -> dict[str, list[tuple[float, float]]]:
    """For each tool, its time beside the bare kernel's in the same round. The first round only warms up."""
    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in TOOLS}
    for round_ in range(rounds + 1):
        names = list(TOOLS)[: None if round_ <= SLOW_TOOL_ROUNDS else 4]
        names = names[round_ % len(names) :] + names[: round_ % len(names)]
        times = {name: seconds(kernels[name], TOOLS[name][1] + body) for name in names}
        for name in names if round_ else ():
            pairs[name].append((times[name], times["bare"]))
    return pairs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        kernels = {
            name: stack.enter_context(closing(Kernel(Path(folder, "kernels", str(index)))))
            for index, name in enumerate(TOOLS)
        }
        for name, kernel in kernels.items():
            kernel.ok(SET_UP, TOOLS[name][0])
        rows = {name: [name] for name in TOOLS}
        for name, pairs in take_turns(kernels, "pass", EMPTY_ROUNDS).items():
            rows[name].append(f"{statistics.median(own - bare for own, bare in pairs) * 1000:+.1f} ms")
        for body in LOOPS.values():
            for name, pairs in take_turns(kernels, body, LOOP_ROUNDS).items():
                rows[name].append(f"{statistics.median(own / bare for own, bare in pairs):.2f}×")
    print_table(["", "Empty cell", *LOOPS], list(rows.values())[1:])


if __name__ == "__main__":
    main()
