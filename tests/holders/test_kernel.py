"""The scan of a real kernel's namespace, which is full of ways into the kernel itself."""

from tests.holders.helpers import MIB, about

SCAN = """(lambda scan, Root: scan(
    [Root(name, value, "variable") for name, value in list(globals().items()) if name[0] != "_"]
    + [Root("error", sys.last_value, "traceback")], seconds=30
).to_dict())(*map(__import__("pkgutil").resolve_name, ["nbmem.holders.scanning:scan", "nbmem.holders.graph:Root"]))"""


def test_finds_the_users_memory_and_none_of_the_kernels(start_kernel):
    kernel = start_kernel()
    kernel.ok("import sys, ipywidgets\nslider, out = ipywidgets.IntSlider(), sys.stdout\ndata = bytearray(2**22)")
    assert kernel.run("def fail():\n    local = bytearray(2**23)\n    raise ValueError\nfail()").error
    found = kernel.value(SCAN)
    first, second, *rest = found["rows"]
    assert (first["roots"], first["bytes"]) == (["error"], about(8 * MIB, within=0.05))
    assert (second["roots"], second["bytes"]) == (["data"], about(4 * MIB))
    assert (sum(row["bytes"] for row in rest) < MIB // 4, found["notes"]) == (True, [])


def test_the_globals_of_the_users_own_files_are_holders(kernel):
    (kernel.folder / "lookup.py").write_text("import numpy as np\nTABLE = np.ones(2**22)")
    kernel.ok("import lookup")
    largest = kernel.value("__import__('nbmem').holders()[0].to_dict()")
    assert (largest["names"], round(largest["bytes"] / 2**20)) == (["lookup.TABLE"], 32)
