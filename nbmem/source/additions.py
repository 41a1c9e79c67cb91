"""The statements by which code adds to something that outlives them."""

import ast
from collections.abc import Iterator
from typing import Literal, NamedTuple

from nbmem.source.changes import ADDING
from nbmem.source.names import bound_names, calls, global_reads, last_name, walk_scope
from nbmem.source.parsing import Loop, ParsedCell

# "items" adds one item, "extends" several, "builds" makes a new value from the old, "calls" is an object's method,
# and "carries" computes a state from the last step's, as a recurrent network does.
How = Literal["items", "extends", "builds", "calls", "carries"]

_JOINING = ("cat", "concat", "concatenate", "stack", "vstack", "hstack", "dstack", "column_stack", "append")


class Addition(NamedTuple):
    parsed: ParsedCell
    statement: ast.stmt
    target: ast.expr
    added: tuple[ast.expr, ...]
    how: How

    @property
    def copies_it(self) -> bool:
        """Whether it copies the whole target into a longer one."""
        match self.statement:
            case ast.Assign([ast.Subscript(ast.Attribute(_, "loc"), ast.Call(ast.Name("len")))]):
                return True
            case ast.Assign(_, ast.Call() | ast.IfExp()):
                return self.how == "builds"
        return False


def additions(parsed: ParsedCell, code: ast.stmt | ast.Lambda) -> Iterator[Addition]:
    """Those in the body of a loop or a function."""
    body = [code.body] if isinstance(code, ast.Lambda) else getattr(code, "body", ())
    for node in (node for part in body for node in walk_scope(part)):
        match node:
            case ast.Call(ast.Attribute(owner, method), arguments, keywords) if method in ADDING:
                added = (*arguments[method in ("insert", "setdefault") :], *(keyword.value for keyword in keywords))
                if statement := parsed.enclosing(node, ast.stmt):
                    yield Addition(
                        parsed, statement, _container(owner), added, "items" if ADDING[method] else "extends"
                    )
            case ast.AugAssign(target, ast.Add() | ast.BitOr(), value):
                yield Addition(parsed, node, _container(target), (value,), "builds")
            case ast.Assign([ast.Subscript() as target], value) if _container(target) is not target:
                yield Addition(parsed, node, _container(target), (value,), "items")
            case ast.Assign([target], value) if added := _beside(target, value):
                yield Addition(parsed, node, target, added, "builds")


def carried_states(parsed: ParsedCell, loop: Loop) -> Iterator[Addition]:
    """`state` of `out, state = rnn(x, state)`, where that is the first statement of a step to assign it."""
    counters = bound_names(loop.target) if isinstance(loop, ast.For | ast.AsyncFor) else set()
    renewed = set(counters)
    for statement in loop.body:
        # `x = layer(x)` in a loop over layers is one forward pass, and a sum is an addition already.
        if isinstance(statement, ast.Assign) and not _beside(statement.targets[0], statement.value):
            callees = set().union(*(global_reads(call.func) for call in calls(statement.value)))
            states = (bound_names(statement) & global_reads(statement.value)) - renewed
            for name in ast.walk(statement.targets[0]) if callees.isdisjoint(counters) else ():
                if isinstance(name, ast.Name) and name.id in states:
                    yield Addition(parsed, statement, name, (), "carries")
        renewed |= bound_names(statement)


def _container(node: ast.expr) -> ast.expr:
    """`groups` of `groups[key]`, `groups.setdefault(key, [])` or `groups.loc[key]`; but `log["loss"]` is its own."""
    match node:
        case ast.Subscript(ast.Attribute(owner, "loc" | "at")) | ast.Call(ast.Attribute(owner, "setdefault")):
            return _container(owner)
        case ast.Subscript(owner, key) if not isinstance(key, ast.Constant):
            return _container(owner)
    return node


def _beside(target: ast.expr, value: ast.expr) -> tuple[ast.expr, ...]:
    """What `target = value` joins to the target: `new` of `pd.concat([target, new])` or `0.9 * target + new`."""

    def mentions(node: ast.AST) -> bool:
        return any(isinstance(part, ast.expr) and ast.unparse(part) == text for part in ast.walk(node))

    text = ast.unparse(target)
    match value:
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            parts = [left, right]
        case ast.IfExp(_, body, orelse):
            return _beside(target, body) or _beside(target, orelse)
        case ast.List(parts) | ast.Tuple(parts):
            pass
        case ast.Call(function, arguments) if last_name(value) in _JOINING:
            parts = [part for argument in arguments for part in getattr(argument, "elts", [argument])]
            parts += [function] if mentions(function) else []
        case _:
            return ()
    return tuple(part for part in parts if not mentions(part)) if any(map(mentions, parts)) else ()
