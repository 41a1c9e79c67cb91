"""The value of a simple expression, worked out without running any of the user's code."""

import ast
import operator
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

from nbmem.holders.catalog import describe
from nbmem.holders.passive import MISSING, attribute, is_a, is_plain_key, item, resolve

_OPERATORS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_ARRAYS = ("torch.Tensor", "numpy.ndarray")


def whole_number(value: Any) -> int | None:
    return int(value) if is_a(value, int, "numpy.integer") and type(value) is not bool else None


def truth(value: Any) -> bool | None:
    """What `if value:` does, where that is plain."""
    return bool(value) if is_plain_key(value) else True if is_a(value, "torch.optim.Optimizer") else None


def evaluate(expression: str | ast.expr, *scopes: Mapping[str, object]) -> Any:
    """Like `resolve`, and also whole-number arithmetic, comparisons, `len`, `range`, shapes and slices of arrays."""
    if (found := resolve(expression, *scopes)) is not MISSING or isinstance(expression, str):
        return found

    def of(node: ast.expr) -> Any:
        return evaluate(node, *scopes)

    match expression:
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            first, second = whole_number(of(left)), whole_number(of(right))
            divides_by_zero = second == 0 and isinstance(operation, ast.FloorDiv | ast.Mod)
            return MISSING if None in (first, second) or divides_by_zero else _OPERATORS[type(operation)](first, second)
        case ast.Compare(left, [comparison], [right]):
            return _compared(of(left), comparison, of(right))
        case ast.UnaryOp(ast.Not(), operand):
            return MISSING if (holds := truth(of(operand))) is None else not holds
        case ast.Call(ast.Name("len"), [sized]):
            return MISSING if (length := describe(of(sized)).rows) is None else length
        case ast.Call(ast.Name("range" | "trange"), [_, *_] as arguments):
            bounds: list[Any] = [whole_number(of(argument)) for argument in arguments[:3]]
            return MISSING if None in bounds or bounds[2:] == [0] else range(*bounds)
        case ast.Slice(lower, upper, None):
            bounds = [end and whole_number(of(end)) for end in (lower, upper)]
            return slice(*bounds) if [end is None for end in bounds] == [lower is None, upper is None] else MISSING
        case ast.Attribute(owner, name):
            value = of(owner)
            return (describe(value).shape or MISSING) if name == "shape" else attribute(value, name)
        case ast.Subscript(owner, index):
            whole, part = of(owner), of(index)
            if type(part) is slice:
                return whole[part] if is_a(whole, *_ARRAYS, list) else MISSING
            return item(whole, part) if is_a(whole, dict, UserDict, list, tuple) else MISSING
    return MISSING


def _compared(first: object, comparison: ast.cmpop, second: object) -> Any:
    if first is MISSING or second is MISSING:
        return MISSING
    if isinstance(comparison, ast.Is | ast.IsNot):
        return (first is second) == isinstance(comparison, ast.Is)
    is_ordered = isinstance(comparison, ast.Eq | ast.NotEq) or (is_a(first, int, float) and is_a(second, int, float))
    plain = is_plain_key(first) and is_plain_key(second) and type(comparison) in _OPERATORS
    return _OPERATORS[type(comparison)](first, second) if plain and is_ordered else MISSING
