"""Reads the user's live lists and columns cheaply, and without running the user's code."""

import ast
import sys
from collections.abc import Sequence
from typing import Any

from nbmem.diagnose.capture import Live
from nbmem.diagnose.evidence import Frame
from nbmem.holders.passive import MISSING, class_module, is_a
from nbmem.source.names import last_name

_SAME_ITEMS = ("values", "tolist", "to_list", "to_numpy", "fillna", "dropna", "list", "tuple")


def items_behind(live: Live, frame: Frame, node: ast.expr) -> Any:
    """The object whose items an expression stands for, also through `df["text"].tolist()`; MISSING if unknown."""
    if (found := live.resolve(node, frame)) is not MISSING:
        return found
    match node:
        case ast.Call(ast.Name(), [inner]) | ast.Call(ast.Attribute(inner)) | ast.Attribute(inner) if (
            last_name(node) in _SAME_ITEMS
        ):
            return items_behind(live, frame, inner)
        case ast.Attribute(owner, name):
            return _column(live.resolve(owner, frame), name)
        case ast.Subscript(owner, key):
            return _column(live.resolve(owner, frame), live.resolve(key, frame))
    return MISSING


def as_sequence(obj: Any) -> Sequence[Any] | None:
    """A list, a tuple, or a flat array or column of Python objects, as something to index by position."""
    if type(obj) is list or type(obj) is tuple:
        return obj
    if is_a(obj, "pandas.Series") and _is_pandas_own(obj) and obj.dtype.kind == "O":
        return obj.array if obj.dtype != object else as_sequence(obj.to_numpy())
    numpy = sys.modules.get("numpy")
    return obj if numpy and type(obj) is numpy.ndarray and obj.dtype.kind == "O" and obj.ndim == 1 else None


def has_plain_length(cls: type) -> bool:
    """Whether `len` of an instance is Python's, numpy's or torch's own work."""
    return class_module(cls) in ("builtins", "numpy", "torch") and hasattr(cls, "__len__")


def _column(table: Any, name: object) -> Any:
    if is_a(table, "pandas.DataFrame") and _is_pandas_own(table) and type(name) is str and name in table.columns:
        return table[name]
    return MISSING


def _is_pandas_own(obj: object) -> bool:
    return class_module(type(obj)).partition(".")[0] == "pandas"
