"""Makes `np.load` or `torch.load` map its file, where the code around it allows that."""

import ast
from collections.abc import Iterator, Sequence

from nbmem.records import Cell, Edit
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import calls, last_name, mentions, reached
from nbmem.source.parsing import Function, ParsedCell, parse

_VIEWS = ("reshape", "ravel", "view", "squeeze", "transpose", "swapaxes", "asarray", "from_numpy", "as_tensor")
_WRITING_METHODS = ("sort", "fill", "partition", "put", "resize", "setflags")
_WRITING_FUNCTIONS = ("shuffle", "copyto", "put", "putmask", "place", "fill_diagonal")
_COPIES = ("copy", "tolist", "array", "tensor", "stack", "concatenate", "vstack")
_PASSES = 3  # enough to follow a view through a return value and into another function


def map_array(cells: Sequence[Cell], parsed: ParsedCell, call: ast.Call, *, writable: bool) -> Edit:
    """`writable` asks for a private mapping, which takes writes but counts against some limits."""
    _require_mappable(parsed, call)
    if len(call.args) > 1:
        raise UnsafeEdit("`mmap_mode` is given by position")
    writes = list(_writes(cells, parsed, call))
    if writes and not writable:
        raise UnsafeEdit("the code writes to the array, and a writable mapping does not fit here")
    if any(_changes_all(node, parsed, call) for node in writes):
        raise UnsafeEdit("the code then changes the whole array, which would bring all of it into memory")
    return Editor(parsed).set_keyword(call, "mmap_mode", '"c"' if writable else '"r"').edit()


def map_tensors(parsed: ParsedCell, call: ast.Call) -> Edit:
    _require_mappable(parsed, call)
    return Editor(parsed).set_keyword(call, "mmap", "True").edit()


def _require_mappable(parsed: ParsedCell, call: ast.Call) -> None:
    given = keyword(call, "file") or keyword(call, "f")
    source = call.args[0] if call.args else given.value if given else None
    if source is None or last_name(call) != "load":
        raise UnsafeEdit("the call cannot be told")
    scope = parsed.function_of(call) or parsed.tree
    opened = [node.optional_vars for node in ast.walk(scope) if isinstance(node, ast.withitem) and node.optional_vars]
    if last_name(source) in ("open", "BytesIO") or ast.unparse(source) in map(ast.unparse, opened):
        raise UnsafeEdit("only a path can be mapped, and the call is given an open file")
    later = (save for save in calls(scope, "save", "open", "tofile") if parsed.start(save) > parsed.start(call))
    if any(ast.unparse(source) in map(ast.unparse, save.args) for save in later):
        raise UnsafeEdit("the code writes the same file later, which would destroy the mapped data")
    if (
        (parent := parsed.parent(call))
        and isinstance(parent, ast.Call | ast.Attribute)
        and last_name(parent) in _COPIES
    ):
        raise UnsafeEdit("the code copies all of it at once")


def _changes_all(write: ast.AST, parsed: ParsedCell, call: ast.Call) -> bool:
    whole = {ast.unparse(target) for target in getattr(parsed.parent(call), "targets", [])}
    return ast.unparse(write) in whole


def _writes(cells: Sequence[Cell], parsed: ParsedCell, call: ast.Call) -> Iterator[ast.expr]:
    """What the notebook writes to that may be the loaded array or a view of it. Scopes are not told apart."""
    code: list[ast.AST] = [parsed.tree]
    if function := parsed.function_of(call):
        code += [site.statement for site in mentions(cells, function.name)]
        code += [last.tree for cell in cells[-1:] if (last := parse(cell))]
    code += [site.statement for site in reached(cells, code).values() if site]
    nodes = [node for tree in code for node in ast.walk(tree)]
    views = _Views(call)
    for _ in range(_PASSES):
        views.follow(nodes)
    return (target for node in nodes for target in _written_by(node) if views.include(target))


def _written_by(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.AugAssign):
        yield node.target
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        yield node
    elif isinstance(node, ast.Call):
        name = last_name(node)
        if isinstance(node.func, ast.Attribute) and (name in _WRITING_METHODS or name.endswith("_")):
            yield node.func.value
        yield from node.args[:1] if name in _WRITING_FUNCTIONS else ()
        yield from (given.value for given in node.keywords if given.arg == "out")


class _Views:
    """The names that may share the loaded array's memory, and the functions that may return it."""

    def __init__(self, load: ast.Call) -> None:
        self._load = load
        self._names: set[str] = set()

    def include(self, node: ast.AST | None) -> bool:
        match node:
            case ast.Call(function, arguments) if last_name(node) in _VIEWS:
                return any(map(self.include, [getattr(function, "value", None), *arguments[:1]]))
            case ast.Subscript(owner) | ast.Attribute(owner, "T"):
                return self.include(owner)
            case ast.Call():
                return node is self._load or f"{last_name(node)}()" in self._names
            case ast.Tuple(elements) | ast.List(elements):
                return any(map(self.include, elements))
        return node is not None and last_name(node) in self._names

    def follow(self, nodes: Sequence[ast.AST]) -> None:
        functions = {node.name: node for node in nodes if isinstance(node, Function)}
        for node in nodes:
            if isinstance(node, ast.Assign) and self.include(node.value):
                self._add(*node.targets)
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr | ast.For | ast.comprehension):
                if self.include(getattr(node, "iter", None) or getattr(node, "value", None)):
                    self._add(node.target)
            elif isinstance(node, ast.Call) and (function := functions.get(last_name(node))):
                parameters = [one.arg for one in function.args.args if one.arg != "self"]
                given = [*zip(parameters, node.args, strict=False), *((one.arg, one.value) for one in node.keywords)]
                self._names.update(name for name, value in given if name and self.include(value))
            elif isinstance(node, Function):
                returned = (found.value for found in ast.walk(node) if isinstance(found, ast.Return))
                self._names.update([f"{node.name}()"] if any(map(self.include, returned)) else [])

    def _add(self, *targets: ast.expr) -> None:
        for target in targets:
            self._names.update(filter(None, map(last_name, getattr(target, "elts", [target]))))
