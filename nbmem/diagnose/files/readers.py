"""Which call was reading a file when memory ran out."""

import ast
import re
from typing import Literal, NamedTuple

from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.source.names import last_name

Reader = Literal["npy", "npz", "torch", "csv", "parquet", "json", "json-table", "numbers", "raw", "pickle", "stream"]

# By package and function.
_IN_PYTHON: dict[tuple[str, str], Reader] = {
    ("numpy", "load"): "npy",
    ("numpy", "loadtxt"): "numbers",
    ("numpy", "genfromtxt"): "numbers",
    ("torch", "load"): "torch",
    ("pandas", "read_csv"): "csv",
    ("pandas", "read_table"): "csv",
    ("pandas", "read_parquet"): "parquet",
    ("pandas", "read_json"): "json-table",
    ("pandas", "read_pickle"): "pickle",
    ("pyarrow", "read_table"): "parquet",
    ("joblib", "load"): "pickle",
    ("json", "load"): "json",
    ("json", "loads"): "json",
    ("pathlib", "read_text"): "stream",
    ("pathlib", "read_bytes"): "stream",
}
# These leave no frame of their own.
_IN_C: dict[str, Reader] = {
    r"\bfromfile\((?![^)]*count)": "raw",
    r"\b(pickle|pkl|cPickle)\.load\(": "pickle",
    r"\.read\(\)|\.readlines\(\)": "stream",
}
_PACKAGE = re.compile(rf"[\\/]({'|'.join({package for package, _ in _IN_PYTHON})})(?=[\\/]|\.py$)")


class Reading(NamedTuple):
    reader: Reader
    frame: Frame  # the reader's own or, for one written in C, its caller's
    caller: Frame

    @property
    def call(self) -> ast.Call | None:
        """The call in a cell, if it can be told from the others on its line."""
        node = self.caller.node
        if isinstance(node, ast.Call):
            return node
        header = [part for part in ast.iter_child_nodes(node or ast.Pass()) if not isinstance(part, ast.stmt)]
        calls = [found for part in header for found in ast.walk(part) if isinstance(found, ast.Call)]
        named = [call for call in calls if last_name(call) == self.frame.function]
        return named[0] if len(named) == 1 else None


def reading(evidence: Evidence) -> Reading | None:
    """The outermost reader beneath the user's code."""
    frames = evidence.frames
    start = max((index for index, frame in enumerate(frames) if frame.is_users), default=0)
    for caller, frame in zip(frames[start:], frames[start + 1 :], strict=False):
        packages = _PACKAGE.findall(frame.filename)  # pandas has a folder called json
        if reader := next(filter(None, (_IN_PYTHON.get((package, frame.function)) for package in packages)), None):
            return Reading(reader, frame, caller)
        if "numpy" in packages and frame.function == "__getitem__" and "read_array" in frame.text:
            return Reading("npz", frame, caller)
    for frame in frames[start:]:
        text = ast.unparse(frame.node) if frame.span and frame.node else frame.text
        if reader := next((reader for pattern, reader in _IN_C.items() if re.search(pattern, text)), None):
            return Reading(reader, frame, frame)
    return None
