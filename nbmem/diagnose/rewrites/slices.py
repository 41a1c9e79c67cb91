"""Runs a model's call on slices of its input, and joins the results."""

import ast
from itertools import count

from nbmem.diagnose.models.forward_pass import ForwardPass, without_moves
from nbmem.diagnose.models.row_independence import is_along_rows
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import last_name, words
from nbmem.units import MIB

TENSOR_FIELDS = ("logits", "last_hidden_state", "pooler_output")  # of a Hugging Face model's output

_LIVE_AT_ONCE = 4  # tensors of the widest size: a block's input, a layer's input and output, and a temporary
_SHARE_OF_ROOM = 0.75
# glibc serves up to 32 MiB from its heap, where the results that are kept stop the gaps from being used again.
_SMALLEST_MAPPED = 40 * MIB


def slice_size(forward: ForwardPass, room: int, place: str) -> int:
    """A round number of rows that fits with a margin; 0 if none does."""
    rows = int(room * _SHARE_OF_ROOM) // (_LIVE_AT_ONCE * forward.widest)
    if place == "host" and rows * forward.widest < _SMALLEST_MAPPED < room / 3:
        rows = _SMALLEST_MAPPED // forward.widest
    return _rounded(min(rows, forward.rows // 2))


def _rounded(rows: int) -> int:
    unit: int = 10 ** max(0, len(str(rows)) - 2)
    return max(0, rows // unit * unit)


def per_slice(forward: ForwardPass) -> ast.expr:
    """The call, with what follows it and can be done for each slice: `model(x).argmax(1).cpu()`."""
    node: ast.expr = forward.call
    while True:
        parent = forward.scope.parsed.parent(node)
        method = parent and forward.scope.parsed.parent(parent)
        if (isinstance(parent, ast.Attribute) and parent.attr in TENSOR_FIELDS) or (
            isinstance(parent, ast.Subscript) and ast.unparse(parent.slice).lstrip("(").startswith(":,")
        ):
            node = parent
        elif isinstance(parent, ast.Attribute) and isinstance(method, ast.Call) and _shrinks_or_moves(method):
            node = method
        else:
            return node


def _shrinks_or_moves(call: ast.Call) -> bool:
    name = last_name(call)
    return name in ("cpu", "detach") or (name in ("argmax", "mean", "amax", "softmax") and is_along_rows(call))


def run_in_slices(editor: Editor, forward: ForwardPass, size: int, cat: str) -> Editor:
    parsed, call = forward.scope.parsed, forward.call
    taken = words(parsed.text(forward.scope.statement))
    spread = [given.value for given in call.keywords if given.arg is None]
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        raise UnsafeEdit("the model's arguments cannot be told apart")
    if any(value.shape and value.shape[0] != forward.rows for value in forward.inputs.values()):
        raise UnsafeEdit("the model's inputs differ in length")
    if spread:
        if call.args or call.keywords[1:] or forward.scope.value(spread[0]) is None:
            raise UnsafeEdit("the model's arguments cannot be told apart")
        start, given = _unused("start", taken), parsed.text(spread[0])
        editor.replace(spread[0], f"{{key: rows[{start}:{start} + {size}] for key, rows in {given}.items()}}")
        loop = f'for {start} in range(0, len({given}["{next(iter(forward.inputs))}"]), {size})'
    else:
        wholes = [without_moves(node) for node in _tensor_arguments(forward)]
        names = [
            _unused(f"{last_name(node).lower()}_rows".lstrip("_") if wholes[1:] else "rows", taken) for node in wholes
        ]
        splits = [f"{_as_operand(node, parsed.text(node))}.split({size})" for node in wholes]
        for node, name in zip(wholes, names, strict=True):
            editor.replace(node, name)
        loop = f"for {', '.join(names)} in " + (f"zip({', '.join(splits)})" if wholes[1:] else splits[0])
    return editor.surround(per_slice(forward), f"{cat}([", f" {loop}])")


def _tensor_arguments(forward: ForwardPass) -> list[ast.expr]:
    written: dict[str | int, ast.expr] = dict(enumerate(forward.call.args))
    written |= {given.arg: given.value for given in forward.call.keywords if given.arg}
    for key, node in written.items():
        value = forward.scope.value(node)
        if key not in forward.inputs and not isinstance(node, ast.Constant) and (not value or value.literal is None):
            raise UnsafeEdit("an argument that is not a tensor may have rows too")
    if "labels" in written or any(isinstance(node, ast.NamedExpr) for node in ast.walk(forward.call)):
        raise UnsafeEdit("the call cannot be repeated")
    return [node for key, node in written.items() if key in forward.inputs and forward.inputs[key].shape]


def _as_operand(node: ast.expr, text: str) -> str:
    return text if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call) else f"({text})"


def _unused(name: str, taken: set[str]) -> str:
    free = next(one for number in count(1) if (one := f"{name}{number if number > 1 else ''}") not in taken)
    taken.add(free)
    return free
