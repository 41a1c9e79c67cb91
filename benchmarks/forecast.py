"""What the live view forecasts for real cells under a limit of 2 GiB."""

import re
import statistics
from datetime import datetime

from benchmarks.footprint import fresh_kernel
from benchmarks.table import print_table

PRELUDE = "import numpy as np, time\ndef block(mib): return np.ones(mib << 20, 'u1')"
CLIMB = "kept = []\nfor step in range({steps}):\n    kept.append(block({mib}))\n    time.sleep({pause})\n"
CELLS = {
    "A steady climb": CLIMB.format(steps=300, mib=8, pause=0.1),
    "A climb in steps": CLIMB.format(steps=24, mib=100, pause=1),
    "A sawtooth": CLIMB.format(steps=200, mib=40, pause=0.1) + "    if step % 20 == 19:\n        kept.clear()",
    "A plateau": "for step in range(200):\n    block(40)\n    time.sleep(0.1)",
}
HELD_BEFORE = {"A plateau": 1500}  # MiB; filling them is a climb, and so is left out


def measure(label: str, cell: str) -> list[str]:
    with fresh_kernel("%load_ext nbmem", "%config NbMem.host_limit = '2GiB'", PRELUDE) as kernel:
        kernel.ok(f"held = block({HELD_BEFORE.get(label, 0)})")
        reply = kernel.run("%%memprofile\n" + cell)
        host = kernel.record("last_profile")["host"]
    frames: list[tuple[datetime, str]] = [
        (message["header"]["date"], message["content"]["data"]["text/plain"])
        for message in reply.messages
        if message["msg_type"] == "update_display_data"
    ]
    warnings = [(at, int(found[1])) for at, text in frames if (found := re.search(r"in about (\d+) s", text))]
    if not (reply.error and warnings):
        return [label, f"{len(warnings)} of {len(frames)}", "", ""]
    # The guard stops the cell short of the limit, so the moment of reaching it is extended from there.
    start, stop = frames[0][0], frames[-1][0]
    reached = start + (stop - start) * (host["limit"] - host["start"]) / (host["peak"] - host["start"])
    error = statistics.median(abs((reached - at).total_seconds() - said) for at, said in warnings)
    return [
        label,
        f"{len(warnings)} of {len(frames)}",
        f"{(stop - warnings[0][0]).total_seconds():.0f} s",
        f"{error:.1f} s",
    ]


if __name__ == "__main__":
    header = ["", "Frames with a warning", "First warning before the stop", "Median error"]
    print_table(header, (measure(label, cell) for label, cell in CELLS.items()))
