"""Makes an expression give float32 instead of float64, without ever holding the float64."""

import ast
from collections.abc import Iterator

from nbmem.diagnose.facts.arrays.floats import CONSTRUCTORS, dtype_argument, find_widening, is_draw, library_of
from nbmem.diagnose.facts.expressions import Evaluation
from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Action, Edit, Fix
from nbmem.repair.actions.variables import Run
from nbmem.repair.wide_sums import WideSums
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import assigned_name, last_name
from nbmem.source.shapes import Shapes, written_dtype

_UFUNCS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}


def remedies(scene: Scene, facts: Facts) -> Iterator[Fix]:
    if (found := find_widening(scene)) is None:
        return
    step, floats = found
    editor, draws = _narrow(scene, step), isinstance(step.failed, ast.Call) and is_draw(step.failed, step.shapes)
    note = "Values keep about 7 digits instead of 16." + (" The generator draws other numbers." if draws else "")
    editors = [editor]
    if not (isinstance(step.failed, ast.Call) and _is_torchs(step.failed, step.shapes)):  # torch adds up in stages
        sums = WideSums(scene, step, editor)
        note += " This cell's sums and means stay float64." * sums.widen()
        note += " In other code, pass `dtype=np.float64` to a sum or mean of it, or a long one comes out wrong."
        editors = list(sums.editors.values())
    edits = tuple(one.edit() for one in editors)
    actions = _make_again(scene, step, edits[0]) if floats.being_filled else ()
    yield Fix("Use float32", "changes-numerics", note=note, frees=floats.bytes // 2, edits=edits, actions=actions)


def _make_again(scene: Scene, step: Evaluation, edit: Edit) -> tuple[Action, ...]:
    """An array that an earlier statement of the cell made can be replaced only if nothing has used it since."""
    parsed, site, name = step.parsed, scene.site, assigned_name(step.statement)
    if site is None or parsed.function_of(step.statement) or parsed.top_level(step.statement) is site.statement:
        return ()
    body = site.parsed.tree.body
    if step.statement not in body or not name:
        raise UnsafeEdit("the array was made in another cell")
    if name in scene.program.reached(body[body.index(step.statement) + 1 : body.index(site.statement)]).names:
        raise UnsafeEdit("the array has been used since")
    return (Run(f"Make `{name}` again", edit.between(parsed.start(step.statement), parsed.end(step.statement))),)


def _narrow(scene: Scene, step: Evaluation) -> Editor:
    assert step.failed is not None
    editor, shapes, node = Editor(step.parsed), step.shapes, step.failed
    if isinstance(node, ast.Call):
        if cast := _cast_to_float32(step, node):
            editor.splice(step.parsed.cell.source.rindex(".", 0, step.parsed.end(cast.func)), step.parsed.end(cast), "")
        return _narrow_call(scene, editor, node, shapes)
    while isinstance(parent := step.parsed.parent(node), ast.BinOp):
        node = parent
    float32, needed = scene.spell("numpy.float32")
    arithmetic = _Arithmetic(step, float32)
    text = arithmetic.text(node)
    if not arithmetic.changed:
        raise UnsafeEdit("nothing in the expression widens its inputs")
    if (cast := _cast_to_float32(step, node)) and isinstance(_parsed(text), ast.BinOp):
        text = f"({text})"
    return editor.replace(cast or node, text).add_import(needed)


def _cast_to_float32(step: Evaluation, node: ast.expr) -> ast.Call | None:
    """The `.astype(np.float32)` that follows the node, and would only copy once the node is float32."""
    match step.parsed.parent(step.parsed.parent(node) or node):
        case ast.Call(ast.Attribute(owner, "astype"), [dtype], []) as cast if owner is node:
            return cast if written_dtype(dtype) == "float32" else None
    return None


class _Arithmetic:
    """Rewrites each operator that would widen, as a ufunc that converts its inputs piece by piece."""

    def __init__(self, step: Evaluation, float32: str) -> None:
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


def _is_torchs(call: ast.Call, shapes: Shapes) -> bool:
    library, owner = library_of(call, shapes), next(map(shapes.of, shapes.arguments(call)), None)
    return library == "torch" or (library is None and owner is not None and owner.kind == "tensor")


def _narrow_call(scene: Scene, editor: Editor, call: ast.Call, shapes: Shapes) -> Editor:
    name, owner = last_name(call), next(map(shapes.of, shapes.arguments(call)), None)
    if name == "double" and isinstance(call.func, ast.Attribute) and owner and owner.kind == "tensor":
        end = editor.parsed.end(call.func)
        return editor.splice(end - len(name), end, "float")
    library = library_of(call, shapes)
    float32, needed = scene.spell("torch.float32" if _is_torchs(call, shapes) else "numpy.float32")
    if (dtype := dtype_argument(call, shapes)) is not None:
        if written_dtype(dtype) != "float64":
            raise UnsafeEdit("the dtype is set elsewhere")
        if isinstance(dtype, ast.Constant):
            return editor.replace(dtype, editor.parsed.text(dtype).replace(str(dtype.value), "float32"))
        return editor.replace(dtype, float32).add_import(needed)
    if (library == "numpy" and name in CONSTRUCTORS) or name in ("to_numpy", "tensor") or is_draw(call, shapes):
        return editor.set_keyword(call, "dtype", float32).add_import(needed)
    raise UnsafeEdit("the call takes no dtype")
