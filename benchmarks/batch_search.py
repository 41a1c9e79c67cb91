"""How many tries it takes to get a batch that fits, and how near the largest it is: nbmem beside accelerate.

    python -m benchmarks.batch_search [WORKLOAD ...]

Each method gets a fresh kernel under RLIMIT_DATA, so this needs Linux. A try is a run of the training loop after the
first failure. The largest batch is found by bisection, to within 2%.
"""

import argparse
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from tests.kernel import OPTIMIZERS, Kernel

HEADROOM_MIB = 600


class Workload(NamedTuple):
    start: int
    setup: str  # defines `model`, `inputs` and `targets` for `ROWS` rows
    training: bool = True


WORKLOADS = {
    "mlp": Workload(
        32_768,
        "model = nn.Sequential(nn.Linear(8, 4096), nn.GELU(), nn.Linear(4096, 10))\n"
        "inputs, targets = torch.randn(ROWS, 8), torch.randint(10, (ROWS,))",
    ),
    "cnn": Workload(
        512,
        "layers = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 1), nn.ReLU()]\n"
        "model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))\n"
        "inputs, targets = torch.randn(ROWS, 3, 64, 64), torch.randint(10, (ROWS,))",
    ),
    "transformer": Workload(
        256,
        "block = nn.TransformerEncoderLayer(16, 2, 64, batch_first=True)\n"
        "model = nn.Sequential(nn.Embedding(8000, 16), block, nn.Linear(16, 8000))\n"
        "inputs = targets = torch.randint(8000, (ROWS, 64))",
    ),
    "inference": Workload(
        65_536,
        "model = nn.Sequential(nn.Linear(8, 4096), nn.ReLU(), nn.Linear(4096, 10))\n"
        "inputs, targets = torch.randn(ROWS, 8), torch.randint(10, (ROWS,))",
        training=False,
    ),
}
TRAINING = """\
for x, y in zip(inputs.split(batch_size), targets.split(batch_size)):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
    loss.backward()
    optimizer.step()"""
INFERENCE = """\
with torch.no_grad():
    guesses = torch.cat([model(x).argmax(-1) for x in inputs.split(batch_size)])"""


def loop(workload: Workload) -> str:
    return TRAINING if workload.training else INFERENCE


@contextmanager
def limited_kernel(workload: Workload, first_cell: str) -> Iterator[Kernel]:
    with tempfile.TemporaryDirectory() as folder, closing(Kernel(Path(folder) / "runs" / "kernel")) as kernel:
        optimizer = "optimizer = torch.optim.AdamW(model.parameters())"
        kernel.ok(first_cell, OPTIMIZERS, f"ROWS = {workload.start}\n{workload.setup}\n{optimizer}")
        kernel.limit(HEADROOM_MIB)
        yield kernel


def with_nbmem(workload: Workload) -> tuple[int, int]:
    with limited_kernel(workload, "%load_ext nbmem") as kernel:
        kernel.ok(f"batch_size = {workload.start}")
        kernel.fail(loop(workload))
        for tries in range(1, 4):
            title = kernel.record("last_incident")["findings"][0]["fixes"][0]["title"]
            if kernel.run("%nbmem fix").error is None:
                return tries, int(re.findall(r"\d[\d,]*", title)[0].replace(",", ""))
    raise RuntimeError("nbmem did not get the loop to finish in three tries")


def with_accelerate(workload: Workload) -> tuple[int, int]:
    with limited_kernel(workload, "from accelerate import find_executable_batch_size") as kernel:
        kernel.ok(
            f"tried = []\n@find_executable_batch_size(starting_batch_size={workload.start})\n"
            f"def run(batch_size):\n    tried.append(batch_size)\n{indent(loop(workload), '    ')}\nrun()"
        )
        tried = kernel.value("tried")
    return len(tried) - 1, tried[-1]


def largest(workload: Workload, fits: int) -> int:
    """The largest batch of which two in a row can be run."""
    with limited_kernel(workload, "import gc") as kernel:
        kernel.ok(
            f"def run(batch_size, inputs, targets):\n{indent(loop(workload), '    ')}\n"
            "def can_run(size):\n"
            "    gc.collect()\n"
            "    try:\n        run(size, inputs[: 2 * size], targets[: 2 * size])\n"
            "    except (RuntimeError, MemoryError):\n        return False\n"
            "    return True"
        )
        fails = min(2 * fits, workload.start)
        while fails < workload.start and kernel.value(f"can_run({fails})"):
            fits, fails = fails, min(2 * fails, workload.start)
        while fails - fits > max(1, fits // 50):
            middle = (fits + fails) // 2
            fits, fails = (middle, fails) if kernel.value(f"can_run({middle})") else (fits, middle)
    return fits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    names = parser.parse_args().workloads or list(WORKLOADS)
    if unknown := set(names) - WORKLOADS.keys():
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    print("| Workload | Start | Largest | nbmem: tries | batch | accelerate: tries | batch |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in names:
        workload = WORKLOADS[name]
        results = with_nbmem(workload), with_accelerate(workload)
        best = largest(workload, max(size for _, size in results))
        columns = " | ".join(f"{tries} | {size:,} ({size / best:.0%})" for tries, size in results)
        print(f"| {name} | {workload.start:,} | {best:,} | {columns} |", flush=True)


if __name__ == "__main__":
    main()
