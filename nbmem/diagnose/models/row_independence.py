"""Does a torch model give each row the same result, whichever rows come with it? In doubt the answer is no.

Nothing is run. torch's own layers are known, and a `forward` from the notebook is read.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from nbmem.diagnose.models.forward_pass import MODULE, submodules
from nbmem.holders.passive import (
    MISSING,
    ancestors,
    attribute,
    class_module,
    class_name,
    instance_dict,
    is_a,
    namespace,
)
from nbmem.records import Cell
from nbmem.source.editing import keyword
from nbmem.source.names import last_binding, last_name, root_name

_ROW_WISE_LAYERS = frozenset(
    {"linear", "conv", "activation", "pooling", "normalization", "dropout", "flatten", "container", "padding", "module"}
    | {"upsampling", "pixelshuffle", "instancenorm", "batchnorm", "rnn", "transformer", "sparse"}
)
_BATCH_FIRST_LIBRARIES = ("torchvision.models.", "torchvision.ops.", "timm.", "transformers.")
_SEVERAL_OUTPUTS = ("detection", "segmentation", "optical_flow", "transformers.", "modules.rnn")
_ROW_WISE_CALLS = frozenset(
    {"relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "selu", "mish", "sigmoid", "tanh", "softplus", "exp", "log"}
    | {"abs", "sqrt", "square", "pow", "clamp", "sin", "cos", "float", "half", "long", "to", "contiguous", "clone"}
    | {"linear", "layer_norm", "interpolate", "pad", "detach", "super", "zeros", "zeros_like", "ones_like", "size"}
)
# The position of the `dim` argument in the method form.
_DIMENSION_AT = {
    **dict.fromkeys(("mean", "sum", "amax", "amin", "max", "min", "argmax", "softmax", "log_softmax", "flatten"), 0),
    **dict.fromkeys(("cat", "concat", "stack", "squeeze", "unsqueeze", "transpose"), 0),
    "chunk": 1,
    "split": 1,
}


def mixes_rows(model: object, cells: Sequence[Cell]) -> str | None:
    """Why slices might give other results than the whole, as a clause; None if they cannot."""
    for module in submodules(model):
        own, name = instance_dict(module), class_name(type(module))
        if own.get("_forward_hooks") or own.get("_forward_pre_hooks") or "forward" in own:
            return f"hooks on its `{name}` would see one slice at a time"
        if is_a(module, "torch.nn.modules.batchnorm._NormBase") and _uses_batch_statistics(module):
            return f"its `{name}` takes statistics over all the rows, as it does before `eval()`"
        if own.get("batch_first") is False:
            return f"its `{name}` has `batch_first=False`, so the first dimension is not the rows"
        if not _is_row_wise(module, cells):
            return f"`{name}.forward` may mix the rows"
    return None


def returns_one_tensor(model: object, cells: Sequence[Cell]) -> bool:
    if is_a(model, "torch.nn.Sequential") and _author(model, "forward").__module__.startswith("torch."):
        return all(returns_one_tensor(last, cells) for last in list(instance_dict(model)["_modules"].values())[-1:])
    if (forward := _method(model, "forward", cells)) is None:
        library = class_module(_author(model, "forward"))
        return not any(word in library for word in _SEVERAL_OUTPUTS) and attribute(model, "batch_first") is MISSING
    for returned in (node.value for node in ast.walk(forward) if isinstance(node, ast.Return)):
        inner = _member(model, returned.func) if isinstance(returned, ast.Call) else MISSING
        if is_a(inner, MODULE) and not returns_one_tensor(inner, cells):
            return False
        if returned is None or isinstance(returned, ast.Tuple | ast.List | ast.Dict | ast.IfExp):
            return False
        if last_name(returned) in ("max", "min", "chunk", "split"):
            return False
    return not any(isinstance(node, ast.List | ast.Dict) and _is_assigned(node, forward) for node in ast.walk(forward))


def uses_dropout(model: object) -> bool:
    return any(
        own.get("training") and (own.get("dropout") or ("Dropout" in class_name(type(module)) and own.get("p")))
        for module in submodules(model)
        for own in [instance_dict(module)]
    )


def is_along_rows(call: ast.Call) -> bool:
    """Whether a call such as `x.argmax(1)` or `torch.cat(parts, dim=-1)` leaves the first dimension alone."""
    name = last_name(call)
    if name not in _DIMENSION_AT:
        return False
    as_function = root_name(call.func) in ("torch", "F", "nn", "th")
    position = _DIMENSION_AT[name] + as_function
    named = [given.value for option in ("dim", "start_dim", "axis") if (given := keyword(call, option))]
    written = named or call.args[position : position + (2 if name == "transpose" else 1)]
    try:
        values = [ast.literal_eval(node) for node in written]
    except ValueError:
        return False
    dimensions = [one for value in values for one in (value if isinstance(value, tuple | list) else [value])]
    return bool(dimensions) and all(type(one) is int and one not in (0, -3, -4) for one in dimensions)


def _is_assigned(node: ast.AST, function: ast.FunctionDef) -> bool:
    return any(isinstance(statement, ast.Assign) and statement.value is node for statement in ast.walk(function))


def _uses_batch_statistics(module: object) -> bool:
    own = instance_dict(module)
    if is_a(module, "torch.nn.modules.batchnorm._BatchNorm"):
        return bool(own["training"] or not own["track_running_stats"])
    return bool(own["training"] and own["track_running_stats"])


def _is_row_wise(module: object, cells: Sequence[Cell]) -> bool:
    library, own = class_module(_author(module, "forward")), instance_dict(module)
    if library.startswith("torch.nn.modules."):
        across = own.get("dim", 1) in (0, None) or own.get("start_dim") == 0 or is_a(module, "torch.nn.EmbeddingBag")
        return library.rpartition(".")[2] in _ROW_WISE_LAYERS and not across
    return library.startswith(_BATCH_FIRST_LIBRARIES) or _reads_as_row_wise(module, "forward", cells, frozenset())


def _author(module: object, method: str) -> type:
    return next((cls for cls in ancestors(type(module)) if method in namespace(cls)), object)


def _method(module: object, name: str, cells: Sequence[Cell]) -> ast.FunctionDef | None:
    cls = _author(module, name)
    site = last_binding(cells, class_name(cls)) if class_module(cls) == "__main__" else None
    body = site.statement.body if site and isinstance(site.statement, ast.ClassDef) else []
    return next((node for node in body if isinstance(node, ast.FunctionDef) and node.name == name), None)


def _member(module: object, node: ast.expr) -> Any:
    """What `self.name` or `self.name[i]` starts from."""
    match node:
        case ast.Attribute(ast.Name("self"), name):
            return attribute(module, name)
        case ast.Subscript(owner):
            return _member(module, owner)
    return MISSING


def _reads_as_row_wise(module: object, name: str, cells: Sequence[Cell], reading: frozenset[str]) -> bool:
    if name in reading or (method := _method(module, name, cells)) is None:
        return False
    layers = {
        target.id
        for loop in ast.walk(method)
        if isinstance(loop, ast.For) and "self." in ast.unparse(loop.iter)
        for target in ast.walk(loop.target)
        if isinstance(target, ast.Name)
    }
    for node in _computing(method):
        if isinstance(node, ast.Call) and (member := _member(module, node.func)) is not MISSING:
            fine = is_a(member, MODULE) or _reads_as_row_wise(module, last_name(node), cells, reading | {name})
        else:
            fine = _keeps_rows(node) or (isinstance(node, ast.Call) and ast.unparse(node.func) in layers)
        if not fine:
            return False
    return True


def _computing(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that can touch a tensor's rows."""
    for name, field in ast.iter_fields(node):
        if name in ("args", "returns") and isinstance(node, ast.FunctionDef):
            continue
        for child in field if isinstance(field, list) else [field]:
            if isinstance(child, ast.AST) and not (name == "iter" and "self." in ast.unparse(child)):
                yield child
                yield from _computing(child)


def _keeps_rows(node: ast.AST) -> bool:
    match node:
        case ast.Call(_, arguments):
            name, first = last_name(node), ast.unparse(arguments[0]) if arguments else ""
            if name in ("view", "reshape"):
                return len(arguments) > 1 and (
                    first == "-1" or first.endswith((".size(0)", ".shape[0]")) or first.isidentifier()
                )
            if name == "permute":
                return first == "0"
            if name == "normalize":
                return len(arguments) < 3 and ((dim := keyword(node, "dim")) is None or ast.unparse(dim.value) != "0")
            if name.startswith("dropout"):
                return (training := keyword(node, "training")) is not None and "self." in ast.unparse(training.value)
            return name in _ROW_WISE_CALLS or "_pool" in name or is_along_rows(node)
        case ast.Attribute(owner, name, context):
            return isinstance(context, ast.Load) and (name not in ("T", "mT", "H") or root_name(owner) == "self")
        case ast.Subscript(owner, index):
            leading = index.elts[0] if isinstance(index, ast.Tuple) and index.elts else index
            return root_name(owner) == "self" or last_name(owner) == "shape" or ast.unparse(leading) in (":", "...")
        case ast.BinOp(left, operator, right):
            counts_rows = any(ast.unparse(side).endswith((".size(0)", ".shape[0]")) for side in (left, right))
            return not counts_rows and (not isinstance(operator, ast.MatMult) or root_name(right) == "self")
    return not isinstance(node, ast.Global | ast.Nonlocal | ast.For | ast.While | ast.comprehension) or (
        isinstance(node, ast.For | ast.comprehension) and "self." in ast.unparse(node.iter)
    )
