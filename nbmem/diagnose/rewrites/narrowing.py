"""Makes an expression give float32 instead of float64, without ever holding the float64."""

import ast
from typing import NamedTuple

from nbmem.diagnose.arrays.shapes import Shapes, written_dtype
from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.running.lineage import Step
from nbmem.records import Edit
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import last_name, root_name

# Where `dtype` comes among each function's positional arguments.
_FLOAT_BY_DEFAULT = {"zeros": 1, "ones": 1, "empty": 1, "eye": 3, "identity": 1, "linspace": 5}
_CONSTRUCTORS = {
    **_FLOAT_BY_DEFAULT,
    **dict.fromkeys(("array", "asarray", "zeros_like", "ones_like", "empty_like", "fromiter", "loadtxt"), 1),
    **dict.fromkeys(("full", "full_like"), 2),
    **dict.fromkeys(("arange", "stack", "vstack", "hstack", "concatenate"), 3),
}
_DRAWS = ("random", "standard_normal", "standard_exponential")
_UFUNCS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}


class Narrowed(NamedTuple):
    edit: Edit
    draws: bool  # whether it changes what a random generator is asked for


def asks_for_float64(node: ast.expr, shapes: Shapes) -> bool:
    """For errors that do not state their dtype."""
    if not isinstance(node, ast.Call):
        return False
    if (dtype := _dtype_argument(node, shapes)) is not None:
        return written_dtype(dtype) == "float64"
    return _is_draw(node, shapes) or (_library(node, shapes) == "numpy" and last_name(node) in _FLOAT_BY_DEFAULT)


def narrow(evidence: Evidence, step: Step) -> Narrowed:
    assert step.failed is not None
    editor, shapes, node = Editor(step.parsed), step.shapes, step.failed
    if isinstance(node, ast.Call):
        if cast := _cast_to_float32(step, node):
            editor.splice(step.parsed.cell.source.rindex(".", 0, step.parsed.end(cast.func)), step.parsed.end(cast), "")
        return Narrowed(_narrow_call(evidence, editor, node, shapes).edit(), _is_draw(node, shapes))
    while isinstance(parent := step.parsed.parent(node), ast.BinOp):
        node = parent
    float32, needed = evidence.spell("numpy.float32")
    arithmetic = _Arithmetic(step, float32)
    text = arithmetic.text(node)
    if not arithmetic.changed:
        raise UnsafeEdit("nothing in the expression widens its inputs")
    if (cast := _cast_to_float32(step, node)) and isinstance(_parsed(text), ast.BinOp):
        text = f"({text})"
    return Narrowed(editor.replace(cast or node, text).add_import(needed).edit(), draws=False)


def _cast_to_float32(step: Step, node: ast.expr) -> ast.Call | None:
    """The `.astype(np.float32)` that follows the node, and would only copy once the node is float32."""
    match step.parsed.parent(step.parsed.parent(node) or node):
        case ast.Call(ast.Attribute(owner, "astype"), [dtype], []) as cast if owner is node:
            return cast if written_dtype(dtype) == "float32" else None
    return None


class _Arithmetic:
    """Rewrites each operator that would widen, as a ufunc that converts its inputs piece by piece."""

    def __init__(self, step: Step, float32: str) -> None:
        self._step, self._float32 = step, float32
        self.changed: set[ast.expr] = set()

    def text(self, node: ast.expr) -> str:
        parsed, shapes = self._step.parsed, self._step.shapes
        value = shapes.of(node)
        if not isinstance(node, ast.BinOp) or (value and (not value.shape or value.dtype != "float64")):
            return parsed.text(node)
        if value is None or value.kind != "ndarray" or type(node.op) not in _UFUNCS:
            raise UnsafeEdit("it is not plain numpy arithmetic")
        sides = (node.left, node.right)
        left, right = map(self.text, sides)
        given = [shapes.of(side) for side in sides if side not in self.changed]
        if any(one and one.dtype == "float64" and one.shape == value.shape for one in given):
            raise UnsafeEdit("an input is float64 already")
        self.changed.add(node)
        if len(given) < 2 and all(one and one.dtype is None for one in given):
            # Beside a Python number, what is float32 by now stays so.
            return ast.unparse(ast.BinOp(_parsed(left), node.op, _parsed(right)))
        numpy = self._float32.removesuffix("float32")
        return f"{numpy}{_UFUNCS[type(node.op)]}({left}, {right}, dtype={self._float32})"


def _parsed(text: str) -> ast.expr:
    return ast.parse(f"({text})", mode="eval").body


def _narrow_call(evidence: Evidence, editor: Editor, call: ast.Call, shapes: Shapes) -> Editor:
    name, owner = last_name(call), next(map(shapes.of, shapes.arguments(call)), None)
    if name == "double" and isinstance(call.func, ast.Attribute) and owner and owner.kind == "tensor":
        end = editor.parsed.end(call.func)
        return editor.splice(end - len(name), end, "float")
    library = _library(call, shapes)
    in_torch = library == "torch" or (library is None and owner is not None and owner.kind == "tensor")
    float32, needed = evidence.spell("torch.float32" if in_torch else "numpy.float32")
    if (dtype := _dtype_argument(call, shapes)) is not None:
        if written_dtype(dtype) != "float64":
            raise UnsafeEdit("the dtype is set elsewhere")
        if isinstance(dtype, ast.Constant):
            return editor.replace(dtype, editor.parsed.text(dtype).replace(str(dtype.value), "float32"))
        return editor.replace(dtype, float32).add_import(needed)
    if (library == "numpy" and name in _CONSTRUCTORS) or name in ("to_numpy", "tensor") or _is_draw(call, shapes):
        return editor.set_keyword(call, "dtype", float32).add_import(needed)
    raise UnsafeEdit("the call takes no dtype")


def _dtype_argument(call: ast.Call, shapes: Shapes) -> ast.expr | None:
    if given := keyword(call, "dtype"):
        return given.value
    name = last_name(call)
    if name in ("astype", "to", "type", "to_numpy"):
        return next(filter(written_dtype, call.args), None)
    position = _CONSTRUCTORS.get(name) if _library(call, shapes) == "numpy" else None
    return call.args[position] if position is not None and position < len(call.args) else None


def _library(call: ast.Call, shapes: Shapes) -> str | None:
    """The package of `np.zeros(…)`; None for a method."""
    root = shapes.values.get(root_name(call.func) or "")
    if root and root.kind == "module":
        return str(root.literal).partition(".")[0]
    # A bare name that failed in compiled code with numpy's error was imported from numpy.
    return "numpy" if isinstance(call.func, ast.Name) and root and root.type.startswith("builtins.builtin") else None


def _is_draw(call: ast.Call, shapes: Shapes) -> bool:
    owner = shapes.values.get(ast.unparse(call.func.value)) if isinstance(call.func, ast.Attribute) else None
    return last_name(call) in _DRAWS and owner is not None and owner.type.endswith("_generator.Generator")
