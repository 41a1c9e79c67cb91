import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "nbmem"
LAYERS = ["__init__", "ipython", "session", "views", "repair", "diagnose", "libraries", "offload", "guard", "profile"]
LAYERS += ["holders", "probes", "source", "shell", "tracebacks", "records", "errors", "units"]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module == "nbmem":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("nbmem."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    upward = {
        (path.name, other)
        for path in files
        for other in imported_layers(path)
        if other in LAYERS[: LAYERS.index(layer)]
    }
    assert files and not upward
