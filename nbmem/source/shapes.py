"""The shape and dtype of an expression, worked out from the values that it names. Nothing is run."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from nbmem.records import Value
from nbmem.source.editing import keyword
from nbmem.source.names import last_name, root_name
from nbmem.units import itemsize

Shape = tuple[int, ...]

_FLOAT_FUNCTIONS = frozenset(
    {"exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tanh", "sigmoid", "expit", "softmax"}
    | {"log_softmax", "softplus", "logsigmoid"}
)
_SAME_SHAPE = _FLOAT_FUNCTIONS | frozenset(
    {"abs", "absolute", "square", "sign", "relu", "round", "floor", "ceil", "clip", "clamp", "nan_to_num", "fillna"}
    | {"to", "cpu", "cuda", "detach", "clone", "copy", "contiguous", "astype", "type", "type_as"}
    | {"float", "double", "half", "long", "int", "bool"}
)
_CONVERSIONS = {
    **dict.fromkeys(("array", "asarray", "numpy", "to_numpy"), "ndarray"),
    **dict.fromkeys(("tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor"), "tensor"),
}
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32", "bool": "bool"}
REDUCTIONS = frozenset(
    {"sum", "mean", "std", "var", "prod", "min", "max", "amin", "amax", "argmin", "argmax", "any", "all", "median"}
)
_BINARY = frozenset(
    {"add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "pow", "power", "maximum", "minimum"}
    | {"eq", "ne", "lt", "le", "gt", "ge", "equal", "not_equal", "less", "greater", "isclose", "allclose", "where"}
    | {"logical_and", "logical_or", "logical_xor", "hypot"}
)
# The losses that broadcast their arguments; the others refuse shapes that differ.
_LOSSES = frozenset({"mseloss", "l1loss", "smoothl1loss", "huberloss", "poissonnllloss", "kldiv", "kldivloss"})


class Shapes:
    """Values by their source text, and what follows from them. Only arrays and numbers have an answer."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self.values = values

    def of(self, node: ast.expr) -> Value | None:
        if (known := self.values.get(ast.unparse(node))) is not None:
            return replace(known, shape=()) if known.kind == "number" else known if known.shape is not None else None
        if operands := self.operands(node):
            return self.combined(node, operands)
        if factors := self.factors(node):
            return self.product(node, *factors)
        match node:
            case ast.Constant(int() | float() as number):
                return Value("number", type(number).__name__, shape=(), literal=number)
            case ast.UnaryOp(_, operand):
                return self.of(operand)
            case ast.Attribute(owner, name):
                return _attribute(self.of(owner), name)
            case ast.Subscript(owner, index):
                return self._indexed(owner, index)
            case ast.Call():
                return self._called(node)
        return None

    def shape(self, node: ast.expr) -> Shape | None:
        return value.shape if (value := self.of(node)) else None

    def arguments(self, call: ast.Call) -> list[ast.expr]:
        """The positional arguments, with a method's owner first, so that `x.sum(1)` reads as `np.sum(x, 1)`."""
        if not isinstance(call.func, ast.Attribute):
            return call.args
        root = self.values.get(root_name(call.func) or "")
        return call.args if root and root.kind == "module" else [call.func.value, *call.args]

    def is_loss(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        callee = self.values.get(ast.unparse(node.func))
        name = callee.type.rpartition(".")[2] if callee and callee.kind == "model" else last_name(node.func)
        return name.lower().replace("_", "") in _LOSSES

    def operands(self, node: ast.AST) -> list[ast.expr]:
        """What an elementwise operation broadcasts together; empty for any other node."""
        match node:
            case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
                return [left, right]
            case ast.Compare(left, [operator], [right]) if not isinstance(operator, ast.In | ast.NotIn | ast.Is):
                return [left, right]
            case ast.Call() if self.is_loss(node):
                return [*node.args, *(given.value for given in node.keywords if given.arg in ("input", "target"))][:2]
            case ast.Call() if last_name(node) in _BINARY and len(given := self.arguments(node)) > 1:
                return given[: 3 if last_name(node) == "where" else 2]
        return []

    def factors(self, node: ast.AST) -> list[ast.expr]:
        """The two sides of a matrix product; empty for any other node."""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
            return [node.left, node.right]
        given = (
            self.arguments(node) if isinstance(node, ast.Call) and last_name(node) in ("dot", "matmul", "mm") else []
        )
        return given if len(given) == 2 else []

    def combined(self, node: ast.expr, operands: Sequence[ast.expr]) -> Value | None:
        return self.result(node, [self.of(operand) for operand in operands])

    def result(self, node: ast.expr, operands: Sequence[Value | None]) -> Value | None:
        """What an elementwise operation makes of these values."""
        values = [value for value in operands if value]
        if len(values) < len(operands) or (shape := broadcast(*(value.shape or () for value in values))) is None:
            return None
        widest = max(values, key=lambda value: (value.kind in ("table", "column"), len(value.shape or ())))
        if isinstance(node, ast.Call) and self.is_loss(node) and "'none'" not in ast.unparse(node):
            shape = ()
        return _like(widest, shape, _result_dtype(node, values))

    def product(self, node: ast.expr, left: ast.expr, right: ast.expr) -> Value | None:
        first, second = self.of(left), self.of(right)
        if not (first and first.shape and second and second.shape) or len(second.shape) > 2:
            return None
        dense = second if first.kind == "sparse" else first
        return _like(dense, first.shape[:-1] + second.shape[1:], _result_dtype(node, [first, second]))

    def integer(self, node: ast.expr) -> int | None:
        match node:
            case ast.UnaryOp(ast.USub(), operand):
                return None if (number := self.integer(operand)) is None else -number
            case ast.Call(ast.Name("len"), [owner]):
                known = self.values.get(ast.unparse(owner))
                return shape[0] if (shape := self.shape(owner)) else known.length if known else None
            case ast.Subscript(ast.Attribute(owner, "shape"), axis) | ast.Call(ast.Attribute(owner, "size"), [axis]):
                shape, index = self.shape(owner) or (), self.integer(axis)
                return shape[index] if index is not None and -len(shape) <= index < len(shape) else None
        value = self.of(node)
        return value.literal if value and type(value.literal) is int else None

    def sizes(self, nodes: Sequence[ast.expr]) -> Shape | None:
        """`(3, n)`, `3, n` or `x.shape` as numbers."""
        match nodes:
            case [ast.Tuple(elements) | ast.List(elements)]:
                nodes = elements
            case [ast.Attribute(owner, "shape")]:
                return self.shape(owner)
        numbers = tuple(number for node in nodes if (number := self.integer(node)) is not None)
        return numbers if len(numbers) == len(nodes) else None

    def _called(self, call: ast.Call) -> Value | None:
        name, given = last_name(call), self.arguments(call)
        if not given or (value := self.of(given[0])) is None or value.shape is None:
            return None
        if keeps_shape(call):
            result = _like(value, value.shape, _cast(call, given, value))
            return replace(result, kind=_CONVERSIONS.get(name, value.kind))  # type: ignore[arg-type]
        if name in REDUCTIONS:
            shape = self._reduced(call, value.shape, given[1:2])
        else:
            named = [one.value for one in call.keywords if one.arg in ("axis", "dim")]
            numbers = self.sizes([*given[1:], *named])
            shape = None if numbers is None else _reshaped(name, value.shape, numbers)
        return None if shape is None else _like(value, shape, _reduced_dtype(name, value))

    def _reduced(self, call: ast.Call, shape: Shape, positional: list[ast.expr]) -> Shape | None:
        axis, keep = (
            keyword(call, "axis") or keyword(call, "dim"),
            keyword(call, "keepdims") or keyword(call, "keepdim"),
        )
        if (axes := self.sizes([axis.value] if axis else positional)) is None:
            return None
        gone = {one % len(shape) for one in axes} if axes and shape else range(len(shape))
        if keep and ast.unparse(keep.value) != "False":
            return tuple(1 if index in gone else size for index, size in enumerate(shape))
        return tuple(size for index, size in enumerate(shape) if index not in gone)

    def _indexed(self, owner: ast.expr, index: ast.expr) -> Value | None:
        if (value := self.of(owner)) is None or not value.shape:
            return None
        if value.kind == "table":
            return self._selected(value, index)
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        remaining, shape = list(value.shape), list[int | None]()
        for position, part in enumerate(parts):
            if is_new_axis(part):
                shape.append(1)
            elif isinstance(part, ast.Constant) and part.value is Ellipsis:
                skipped = len(remaining) - sum(not is_new_axis(later) for later in parts[position + 1 :])
                shape, remaining = [*shape, *remaining[:skipped]], remaining[skipped:]
            elif remaining:
                shape += self._taken(part, remaining.pop(0))
        known = tuple(size for size in shape if size is not None)
        return _like(value, (*known, *remaining), value.dtype) if len(known) == len(shape) else None

    def _taken(self, part: ast.expr, size: int) -> Sequence[int | None]:
        """The axes that one index leaves of an axis."""
        if isinstance(part, ast.Slice):
            ends = (part.lower, part.upper, part.step)
            numbers = [self.integer(end) if end else None for end in ends]
            unknown = any(end and number is None for end, number in zip(ends, numbers, strict=True))
            return [None if unknown or numbers[2] == 0 else len(range(size)[slice(*numbers)])]
        if isinstance(part, ast.List):
            return [len(part.elts)]
        chosen = self.of(part)
        return chosen.shape or () if chosen and chosen.dtype != "bool" else [None]

    def _selected(self, table: Value, index: ast.expr) -> Value | None:
        rows, label = (table.shape or (0,))[0], self.values.get(ast.unparse(index))
        if isinstance(index, ast.Constant) or (label and label.kind == "text"):
            return Value("column", table.type, shape=(rows,), dtype=table.dtype, place=table.place)
        columns = len(index.elts) if isinstance(index, ast.List) else label.length if label else None
        return _like(table, (rows, columns), table.dtype) if columns else None


def broadcast(*shapes: Shape) -> Shape | None:
    """None if they do not broadcast."""
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    return None if any(len(sizes) > 1 for sizes in axes) else tuple(max(sizes, default=1) for sizes in axes[::-1])


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def keeps_shape(call: ast.Call) -> bool:
    return last_name(call) in _SAME_SHAPE or last_name(call) in _CONVERSIONS


def is_new_axis(index: ast.AST) -> bool:
    return (isinstance(index, ast.Constant) and index.value is None) or last_name(index) == "newaxis"


def written_dtype(node: ast.expr) -> str | None:
    """`float32` for `np.float32`, `"f4"` or `torch.float`; `float64` for `float`."""
    name = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else last_name(node)
    if name in ("float", "int") and not (isinstance(node, ast.Attribute) and root_name(node) == "torch"):
        return f"{name}64"
    name = {**_CASTS, "f4": "float32", "f8": "float64", "d": "float64", "single": "float32"}.get(name, name)
    return name if name.startswith(("float", "bfloat", "int", "uint", "bool", "complex")) and itemsize(name) else None


def _like(value: Value, shape: Shape, dtype: str | None) -> Value:
    size = math.prod(shape) * each if (each := itemsize(dtype)) else None
    return Value(value.kind, value.type, shape=shape, dtype=dtype, bytes=size, place=value.place)


def _attribute(value: Value | None, name: str) -> Value | None:
    if value is None or value.shape is None:
        return None
    if name == "T":
        return _like(value, value.shape[::-1], value.dtype)
    if name == "values" and value.kind in ("table", "column"):
        return replace(_like(value, value.shape, value.dtype), kind="ndarray")
    return value if name == "data" and value.kind == "tensor" else None


def _reshaped(name: str, shape: Shape, numbers: Shape) -> Shape | None:
    match name, numbers:
        case (("ravel" | "flatten"), ()):
            return (math.prod(shape),)
        case ("squeeze", ()):
            return squeezed(shape)
        case ("squeeze", (axis,)) if shape:
            return tuple(size for index, size in enumerate(shape) if size != 1 or index != axis % len(shape))
        case (("unsqueeze" | "expand_dims"), (axis,)):
            axis %= len(shape) + 1
            return (*shape[:axis], 1, *shape[axis:])
        case (("t" | "transpose"), _) if len(shape) == 2:
            return shape[::-1]
        case (("reshape" | "view"), _) if numbers and all(numbers):
            return tuple(math.prod(shape) // -math.prod(numbers) if size == -1 else size for size in numbers)
    return None


def _cast(call: ast.Call, given: list[ast.expr], value: Value) -> str | None:
    name = last_name(call)
    if chosen := keyword(call, "dtype"):
        return written_dtype(chosen.value)
    if name in ("astype", "type", "array", "asarray") and len(given) > 1:
        return written_dtype(given[1])
    if name == "to":
        return next(filter(None, map(written_dtype, given[1:])), value.dtype)
    if name in _FLOAT_FUNCTIONS and "float" not in (value.dtype or "float"):
        return None
    return "float32" if name in ("Tensor", "FloatTensor") else _CASTS.get(name, value.dtype)


def _reduced_dtype(name: str, value: Value) -> str | None:
    if name in ("mean", "std", "var", "median") and "float" not in (value.dtype or "float"):
        return "float64"
    return "int64" if name.startswith("arg") else value.dtype


def _result_dtype(node: ast.expr, values: Sequence[Value]) -> str | None:
    if isinstance(node, ast.Compare):
        return "bool"
    arrays = [value for value in values if value.shape] or values
    dtypes = [value.dtype for value in arrays if value.dtype]
    if len(dtypes) < len(arrays):
        return None
    widest = max(dtypes, key=lambda dtype: ("float" in dtype, itemsize(dtype) or 0))
    if arrays[0].kind == "tensor" and "float" in widest:
        return widest
    if "float" in widest:
        # numpy holds every wide integer exactly, so beside one a float32 becomes a float64.
        return "float64" if any("int" in dtype and (itemsize(dtype) or 0) > 2 for dtype in dtypes) else widest
    divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
    if divides or any("float" in (value.dtype or value.type) for value in values):
        return "float32" if arrays[0].kind == "tensor" else "float64"
    return widest
