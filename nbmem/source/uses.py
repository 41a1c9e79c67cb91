"""Where a value goes: the names that come to hold it, and the expressions that stand for it."""

import ast
from collections.abc import Callable, Iterable

from nbmem.source.names import last_name
from nbmem.source.parsing import Function

_PASSES = 3  # enough to follow a value through a return and into another function

# The parts of an expression from which a value passes into its result.
PassesThrough = Callable[[ast.AST], Iterable[ast.AST | None]]
_VIEWS = ("reshape", "ravel", "view", "squeeze", "transpose", "swapaxes", "asarray", "from_numpy", "as_tensor")


def views(node: ast.AST) -> Iterable[ast.AST | None]:
    """Only into what may share an array's memory."""
    match node:
        case ast.Call(function, arguments) if last_name(node) in _VIEWS:
            return [getattr(function, "value", None), *arguments[:1]]
        case ast.Subscript(owner) | ast.Attribute(owner, "T"):
            return [owner]
        case ast.Tuple(elements) | ast.List(elements):
            return elements
    return ()


class Uses:
    """Holds each expression that may stand for the value. Order and scopes are not told apart."""

    def __init__(
        self, starts: Iterable[ast.expr], code: Iterable[ast.AST], passes_through: PassesThrough = ast.iter_child_nodes
    ) -> None:
        self._starts, self._passes_through = set(starts), passes_through
        self._names = {last_name(start) for start in self._starts if not isinstance(start, ast.Call)} - {""}
        nodes = [node for tree in code for node in ast.walk(tree)]
        self._functions = {node.name: node for node in nodes if isinstance(node, Function)}
        for node in nodes * _PASSES:
            self._names.update(self._receivers(node))

    def __contains__(self, node: ast.AST | None) -> bool:
        if node is None:
            return False
        name = f"{last_name(node)}()" if isinstance(node, ast.Call) else last_name(node)
        return node in self._starts or name in self._names or any(part in self for part in self._passes_through(node))

    def _receivers(self, node: ast.AST) -> list[str]:
        targets: list[ast.expr] = []
        match node:
            case ast.Assign(assigned, value) if value in self:
                targets = assigned
            case ast.AnnAssign(target, _, source) | ast.NamedExpr(target, source) if source in self:
                targets = [target]
            case ast.For(target, items) | ast.comprehension(target, items) if items in self:
                targets = [target]
            case ast.Call(_, arguments, keywords) if function := self._functions.get(last_name(node)):
                parameters = [one.arg for one in function.args.args if one.arg != "self"]
                given = [*zip(parameters, arguments, strict=False), *((one.arg, one.value) for one in keywords)]
                return [name for name, value in given if name and value in self]
            case ast.FunctionDef(name) if any(
                isinstance(one, ast.Return) and one.value in self for one in ast.walk(node)
            ):
                return [f"{name}()"]
        return [name for target in targets for one in getattr(target, "elts", [target]) if (name := last_name(one))]
