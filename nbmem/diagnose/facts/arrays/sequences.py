"""Reads the user's live lists and columns cheaply, and without running the user's code."""

import ast
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from nbmem.diagnose.facts.expressions import label
from nbmem.diagnose.facts.frames import Frame, Path
from nbmem.holders.passive import MISSING, class_module, is_a
from nbmem.source.names import calls, last_name

_SAME_ITEMS = ("values", "tolist", "to_list", "to_numpy", "fillna", "dropna", "list", "tuple")


def named_items(frame: Frame, code: ast.AST | None) -> Iterator[tuple[str, Any]]:
    """Each path that the code reads, with the object whose items it stands for."""
    called = {call.func for call in calls(code or ast.Pass())}
    paths = (node for node in ast.walk(code or ast.Pass()) if isinstance(node, Path) and node not in called)
    return ((label(node), _items_behind(frame, node)) for node in paths)


def _items_behind(frame: Frame, node: ast.expr) -> Any:
    """The object whose items an expression stands for, also through `df["text"].tolist()`; MISSING if unknown."""
    if (found := frame.evaluate(node)) is not MISSING:
        return found
    match node:
        case ast.Call(ast.Name(), [inner]) | ast.Call(ast.Attribute(inner)) | ast.Attribute(inner) if (
            last_name(node) in _SAME_ITEMS
        ):
            return _items_behind(frame, inner)
        case ast.Attribute(owner, name):
            return _column(frame.evaluate(owner), name)
        case ast.Subscript(owner, key):
            return _column(frame.evaluate(owner), frame.evaluate(key))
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
