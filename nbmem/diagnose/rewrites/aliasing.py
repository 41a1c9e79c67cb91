"""Replaces a copy by the array itself, and tells whether anything could notice."""

import ast
from typing import NamedTuple

from nbmem.diagnose.evidence import Evidence
from nbmem.diagnose.running.lineage import Step, assigned_name, binding, label
from nbmem.records import Edit, Value
from nbmem.source.changes import touches
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import calls, last_name, root_name
from nbmem.source.parsing import Loop, Span

COPIERS = ("array", "tensor", "astype", "copy", "deepcopy", "clone", "flatten", "DataFrame", "float", "to")
_MAKERS = ("load", "fromfile", "loadtxt", "zeros", "ones", "full", "stack", "vstack", "hstack", "concatenate", "array")
_IN_PLACE = ("sort", "fill", "shuffle", "partition", "put", "putmask", "copyto", "fill_diagonal")


class Alias(NamedTuple):
    title: str
    edit: Edit
    is_sole: bool  # nothing else would have held the original


def alias(evidence: Evidence, step: Step, source: ast.expr, value: Value) -> Alias:
    call = step.failed
    assert isinstance(call, ast.Call)
    is_sole = _is_fresh(step, source) or _replaces_the_only_reference(evidence, step, source)
    if not is_sole and _is_written_later(step, source):
        raise UnsafeEdit("the copy is there to be changed")
    editor = Editor(step.parsed)
    title = _rewrite(evidence, editor, call, source, value)
    return Alias(title, editor.edit(), is_sole)


def _rewrite(evidence: Evidence, editor: Editor, call: ast.Call, source: ast.expr, value: Value) -> str:
    name, options = last_name(call), {given.arg for given in call.keywords}
    is_method = isinstance(call.func, ast.Attribute) and call.func.value is source
    if not options <= {"dtype", "device", "columns", "index"}:
        raise UnsafeEdit("the call does more than copy")
    if name in ("astype", "DataFrame") and value.kind == "ndarray":
        editor.set_keyword(call, "copy", "False")
        return f"Pass `copy=False` to `{name}`"
    if name == "flatten" and is_method and value.kind == "ndarray":
        end = editor.parsed.end(call.func)
        editor.splice(end - len(name), end, "ravel")
        return "Use `ravel`, which does not copy"
    if name in ("array", "tensor") and (name == "array" or not value.requires_grad):
        function, needed = evidence.spell("numpy.asarray" if name == "array" else "torch.as_tensor")
        editor.replace(call.func, function).add_import(needed)
        return f"Use `{function}`, which does not copy"
    if name in ("copy", "deepcopy", "clone") and len(call.args) == (not is_method) and not options:
        text = editor.parsed.text(source)
        editor.replace(call, text if isinstance(source, ast.Name | ast.Attribute | ast.Subscript) else f"({text})")
        return f"Use `{label(source)}` itself"
    raise UnsafeEdit("the call has no form that does not copy")


def _is_fresh(step: Step, source: ast.expr) -> bool:
    """Whether the expression makes a new array, which nothing else can hold."""
    if isinstance(source, ast.Call):
        module = step.shapes.values.get(root_name(source.func) or "")
        from_numpy = module is not None and module.literal == "numpy"
        return (
            from_numpy
            and last_name(source) in _MAKERS
            and not keyword(source, "mmap_mode")
            and not keyword(source, "out")
        )
    return isinstance(source, ast.BinOp)


def _replaces_the_only_reference(evidence: Evidence, step: Step, source: ast.expr) -> bool:
    if not isinstance(source, ast.Name) or assigned_name(step.statement) != source.id:
        return False
    if step.failed is not step.expression:
        return False
    root = source.id
    if function := step.parsed.function_of(source):
        if binding(evidence, step, source.id) is None:
            return False  # a parameter, which the next caller may hold
        root = f"{source.id} in {function.name}()"
    own = {frame.function for frame in evidence.user_frames}
    others = {
        other
        for holder in evidence.held
        if root in holder.roots
        for other in holder.roots
        if " in " not in other or other.partition(" in ")[2].partition("(")[0] in own
    }
    return others == {root} and not any("may hold more" in note for note in evidence.holders.notes)


def _is_written_later(step: Step, source: ast.expr) -> bool:
    parsed, statement = step.parsed, step.statement
    names = {assigned_name(statement), root_name(source)} - {None}
    scope = parsed.function_of(statement) or parsed.tree
    loop = next((block for block in parsed.ancestors(statement) if isinstance(block, Loop)), None)
    start = Span.of(loop or statement)
    for later in (node for node in ast.walk(scope) if isinstance(node, ast.stmt) and Span.of(node) > start):
        if any(touch.name in names and touch.how in ("store", "alter") for touch in touches(later)):
            return True
        if any(root_name(target) in names for call in calls(later) for target in _written_by(call)):
            return True
    return False


def _written_by(call: ast.Call) -> list[ast.expr]:
    if out := keyword(call, "out"):
        return [out.value]
    if last_name(call) in _IN_PLACE or last_name(call).endswith("_"):
        return [call.func, *call.args[:1]]
    return []
