"""An array that the user's own code makes in float64, and that would fit in float32."""

import ast
from dataclasses import replace
from typing import NamedTuple

from nbmem.diagnose.facts.expressions import Evaluation, binding, evaluations, failing, label
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.guard import margin
from nbmem.source.editing import keyword
from nbmem.source.names import assigned_name, calls, last_name, names_read, root_name
from nbmem.source.shapes import Shape, Shapes, written_dtype

# Where `dtype` comes among each function's positional arguments.
_FLOAT_BY_DEFAULT = {"zeros": 1, "ones": 1, "empty": 1, "eye": 3, "identity": 1, "linspace": 5}
CONSTRUCTORS = {
    **_FLOAT_BY_DEFAULT,
    **dict.fromkeys(("array", "asarray", "zeros_like", "ones_like", "empty_like", "fromiter", "loadtxt"), 1),
    **dict.fromkeys(("full", "full_like"), 2),
    **dict.fromkeys(("arange", "stack", "vstack", "hstack", "concatenate"), 3),
}
_DRAWS = ("random", "standard_normal", "standard_exponential")
_LAZY = ("zeros", "empty")


class WideFloats(NamedTuple):
    maker: str
    name: str | None  # the variable that it was to become
    shape: Shape
    bytes: int
    inputs: tuple[str, ...] = ()  # those that are float64 already
    being_filled: bool = False


class Widening(NamedTuple):
    step: Evaluation  # whose `failed` is the expression that chooses float64
    floats: WideFloats


def measure_floats(scene: Scene) -> WideFloats | None:
    return found.floats if (found := find_widening(scene)) else None


@once
def find_widening(scene: Scene) -> Widening | None:
    size = scene.requested
    if (found := failing(scene)) is None or scene.is_last_straw(size):
        return _being_filled(scene)
    step, node = found
    if not _is_float64(scene, step, node) or size // 2 * _at_once(step, node) > (scene.free or 0):
        return None
    casts = (call for call in calls(node) if call is not node and asks_for_float64(call, step.shapes))
    if cast := next((call for call in casts if scene.requested_for(step.shapes.shape(call) or ())), None):
        node = cast
    elif not _is_own_choice(scene, step, node):
        return None
    name = assigned_name(step.statement) if node is step.expression else None
    shape = scene.failure.shape or step.shapes.shape(node) or (size // 8,)
    given = ((one, step.shapes.values.get(one)) for one in names_read(node))
    wide = tuple(one for one, value in given if value and value.dtype == "float64" and (value.bytes or 0) >= size // 4)
    return Widening(replace(step, failed=node), WideFloats(label(node), name, shape, size, wide))


def asks_for_float64(node: ast.expr, shapes: Shapes) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if (dtype := dtype_argument(node, shapes)) is not None:
        return written_dtype(dtype) == "float64"
    return is_draw(node, shapes) or (library_of(node, shapes) == "numpy" and last_name(node) in _FLOAT_BY_DEFAULT)


def dtype_argument(call: ast.Call, shapes: Shapes) -> ast.expr | None:
    if given := keyword(call, "dtype"):
        return given.value
    name = last_name(call)
    if name in ("astype", "to", "type", "to_numpy"):
        return next(filter(written_dtype, call.args), None)
    position = CONSTRUCTORS.get(name) if library_of(call, shapes) == "numpy" else None
    return call.args[position] if position is not None and position < len(call.args) else None


def library_of(call: ast.Call, shapes: Shapes) -> str | None:
    """The package of `np.zeros(…)`; None for a method."""
    root = shapes.values.get(root_name(call.func) or "")
    if root and root.kind == "module":
        return str(root.literal).partition(".")[0]
    # A bare name that failed in compiled code with numpy's error was imported from numpy.
    return "numpy" if isinstance(call.func, ast.Name) and root and root.type.startswith("builtins.builtin") else None


def is_draw(call: ast.Call, shapes: Shapes) -> bool:
    owner = shapes.values.get(ast.unparse(call.func.value)) if isinstance(call.func, ast.Attribute) else None
    return last_name(call) in _DRAWS and owner is not None and owner.type.endswith("_generator.Generator")


def _is_own_choice(scene: Scene, step: Evaluation, node: ast.expr) -> bool:
    """The array is the expression's own result, and not something that a library makes on the way."""
    is_maker = isinstance(node, ast.Call) and (last_name(node) in CONSTRUCTORS or dtype_argument(node, step.shapes))
    in_python = [frame for frame in scene.frames if not frame.filename.endswith(".pyx")]
    return bool(is_maker) or in_python[-1].is_users or bool(scene.requested_for(step.shapes.shape(node) or ()))


def _being_filled(scene: Scene) -> Widening | None:
    """Zeros take memory only as they are written, so the guard stops the loop that fills them."""
    if not scene.stop or not scene.held or (array := scene.held[0]).dtype != "float64" or not array.shape:
        return None
    name, size = array.references[0].name, array.bytes
    step = next(filter(None, (binding(scene, step, name) for step in evaluations(scene))), None)
    room = scene.stop.limit.total - margin(scene.stop.limit) - scene.stop.limit.used + scene.rise
    if step is None or last_name(step.expression) not in _LAZY or not size // 2 < room < size * 1.1:
        return None
    floats = WideFloats(label(step.expression), name, array.shape, size, being_filled=True)
    return Widening(replace(step, failed=step.expression), floats)


def _is_float64(scene: Scene, step: Evaluation, node: ast.expr) -> bool:
    if scene.failure.dtype is not None:
        return scene.failure.dtype == "float64"
    if value := step.shapes.of(node):
        return value.dtype == "float64" and scene.requested_for(value.shape or ()) == value.bytes
    return asks_for_float64(node, step.shapes)


def _at_once(step: Evaluation, node: ast.expr) -> int:
    """A temporary that goes into further arithmetic, or came out of some, needs room beside its successor."""
    feeds_another = bool(step.shapes.operands(step.parsed.parent(node) or node)) and node is not step.expression
    from_another = any(step.shapes.operands(one) and step.shapes.shape(one) != () for one in step.shapes.operands(node))
    return 2 if feeds_another or from_another else 1
