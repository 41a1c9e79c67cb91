"""Paths such as `loaders["train"].batch_size`, and the values that statements store at them."""

import ast
from collections.abc import Iterator, Sequence

from nbmem.source.names import walk_scope

_ANY = object()  # a key that only running the code would tell
Steps = tuple[object, ...]  # attribute names and keys


def path_steps(node: ast.expr) -> Steps:
    """`("loaders", "train")` for `loaders["train"]`; empty for what is not a path."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(owner, name) if start := path_steps(owner):
            return (*start, name)
        case ast.Subscript(owner, key) if start := path_steps(owner):
            return (*start, key.value if isinstance(key, ast.Constant) else _ANY)
    return ()


def _same(step: object, other: object) -> bool:
    return step is _ANY or other is _ANY or step == other


def stored_at(statements: Sequence[ast.stmt], path: Steps) -> Iterator[tuple[ast.expr, Steps]]:
    """Each value assigned to the path or to a start of it, with the steps that remain."""
    for node in (node for statement in statements for node in walk_scope(statement)):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                yield from ((node.value, rest) for rest in _remaining(target, path))


def _remaining(target: ast.expr, path: Steps) -> Iterator[Steps]:
    if isinstance(target, ast.Tuple | ast.List):
        for index, element in enumerate(target.elts):
            yield from ((index, *rest) for rest in _remaining(element, path))
    elif (own := path_steps(target)) and len(own) <= len(path) and all(map(_same, own, path)):
        yield path[len(own) :]


def parts_of(node: ast.expr, steps: Steps) -> list[tuple[ast.expr, Steps]]:
    """The branches of a conditional, or the entries of a container that the first step may lead to."""
    entries: list[tuple[object, ast.expr]] = []
    match node:
        case ast.IfExp(_, body, orelse):
            return [(body, steps), (orelse, steps)]
        case ast.Dict(keys, values):
            entries = [(getattr(key, "value", _ANY), value) for key, value in zip(keys, values, strict=True)]
        case ast.List(elements) | ast.Tuple(elements):
            entries = list(enumerate(elements))
        case ast.DictComp(_, value) | ast.ListComp(value) | ast.GeneratorExp(value):
            entries = [(_ANY, value)]
        case ast.Call():
            entries = [(given.arg, given.value) for given in node.keywords]
    return [(value, steps[1:]) for key, value in entries if steps and _same(key, steps[0])]
