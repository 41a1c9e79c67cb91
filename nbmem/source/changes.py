"""What running some code does to the names that it did not create: what running it twice would do twice."""

import ast
from collections.abc import Container, Iterable, Iterator
from typing import Literal, NamedTuple

from nbmem.source.names import last_name, root_name
from nbmem.source.parsing import Comprehension, Function

# "grow" only adds at the end, "store" sets an item afresh, and "alter" builds on the old value in any other way.
How = Literal["read", "bind", "grow", "store", "alter"]

_MODES = ("no_grad", "inference_mode", "enable_grad", "set_grad_enabled", "autocast")
_GROWING = frozenset({"append", "extend"})
_ALTERING = frozenset(
    {"add", "appendleft", "insert", "pop", "popleft", "popitem", "put", "remove", "update", "write", "writelines"}
    | {"writerow", "writerows", "add_", "sub_", "mul_", "div_", "addcmul_", "index_add_", "scatter_add_", "partial_fit"}
)
_REPEATABLE = frozenset(
    {"to", "cuda", "cpu", "float", "half", "double", "long", "eval", "train", "contiguous", "detach"}
)


class Touch(NamedTuple):
    how: How
    name: str
    target: ast.expr  # `history["loss"]`, where the name is `history`


def touches(node: ast.AST) -> Iterator[Touch]:
    """Every use of a name in the node's own scope, in the order of evaluation."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Lambda():
            pass
        case ast.Name(name, context):
            yield Touch("read" if isinstance(context, ast.Load) else "bind", name, node)
        case ast.Assign(targets, value):
            yield from _assignment(targets, value)
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
            yield from _assignment([target], value)
        case ast.AugAssign(target, _, value):
            yield from touches(value)
            yield from _change("alter", target)
        case ast.For(target, iterable, body, orelse) | ast.AsyncFor(target, iterable, body, orelse):
            yield from _all([iterable, target, *body, *orelse])
        case ast.Call(ast.Attribute(owner, method)):
            yield from _all(ast.iter_child_nodes(node))
            if method in _GROWING or method in _ALTERING or any(given.arg == "inplace" for given in node.keywords):
                yield from _change("grow" if method in _GROWING else "alter", owner)
        case _ if isinstance(node, Comprehension):
            own = {root_name(name) for generator in node.generators for name in ast.walk(generator.target)}
            yield from (touch for touch in _all(ast.iter_child_nodes(node)) if touch.name not in own)
        case _:
            yield from _all(ast.iter_child_nodes(node))


def carried(node: ast.stmt, skipped: Container[ast.AST] = ()) -> list[Touch]:
    """The changes that a statement, or a function's body, makes to values that it found there."""
    everything = _all(node.body) if isinstance(node, Function) else touches(node)
    found = [touch for touch in everything if touch.target not in skipped]
    fresh = fresh_names(found)
    return [touch for touch in found if touch.how != "read" and touch.name not in fresh]


def fresh_names(found: Iterable[Touch]) -> set[str]:
    """The names that are bound before any other use."""
    first: dict[str, How] = {}
    for touch in found:
        first.setdefault(touch.name, touch.how)
    return {name for name, how in first.items() if how == "bind"}


def only_sets_modes(block: ast.AST) -> bool:
    """Whether it is a `with` block that can be entered again at no cost, such as `with torch.no_grad():`."""
    return isinstance(block, ast.With) and all(last_name(item.context_expr) in _MODES for item in block.items)


def _all(nodes: Iterable[ast.AST]) -> Iterator[Touch]:
    for node in nodes:
        yield from touches(node)


def _change(how: How, target: ast.expr) -> Iterator[Touch]:
    if name := root_name(target):
        yield Touch(how, name, target)


def _assignment(targets: list[ast.expr], value: ast.expr) -> Iterator[Touch]:
    yield from (reads := list(touches(value)))
    for target in targets:
        pairs = [(target, value)]
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            pairs = list(zip(target.elts, value.elts, strict=True))
        for one, source in pairs:
            if _is_repeatable(one, source):
                continue
            if isinstance(one, ast.Subscript | ast.Attribute):
                whole = ast.unparse(one)
                builds_on_it = any(touch.name == root_name(one) for touch in reads) and (
                    isinstance(one, ast.Subscript) or whole in ast.unparse(source)
                )
                yield from _change("alter" if builds_on_it else "store", one)
            else:
                yield from touches(one)


def _is_repeatable(target: ast.expr, value: ast.expr) -> bool:
    """`x = x.to(device)` does the same however often it runs."""
    match value:
        case ast.Call(ast.Attribute(owner, method)) if method in _REPEATABLE:
            return ast.unparse(owner) == ast.unparse(target)
    return False
