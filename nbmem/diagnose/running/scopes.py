"""The notebook's own code that was running at a failure, and the loops that it was in."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.records import Value
from nbmem.source.names import bound_names
from nbmem.source.parsing import Comprehension, Function, Loop, ParsedCell

_MODULE_METHODS = ("forward", "__call__")


@dataclass(frozen=True)
class RunningScope:
    """A cell or one call of a function, with the comprehensions and lambdas that it was evaluating."""

    frame: Frame
    parsed: ParsedCell
    node: ast.stmt | ast.expr
    statement: ast.stmt
    values: Mapping[str, Value]

    @property
    def function(self) -> Function | None:
        return self.parsed.function_of(self.node)

    @property
    def is_forward(self) -> bool:
        return self.frame.function in _MODULE_METHODS

    @property
    def loops(self) -> list[Loop]:
        """Innermost first."""
        return [node for node in self._around() if isinstance(node, Loop)]

    @property
    def comprehensions(self) -> list[Comprehension]:
        """Those around the node or, where only the statement is known, in it."""
        nodes = ast.walk(self.node) if isinstance(self.node, ast.stmt) and not self.loops else self._around()
        return [node for node in nodes if isinstance(node, Comprehension)]

    @property
    def repeats(self) -> bool:
        return bool(self.loops or self.comprehensions)

    @property
    def step_names(self) -> set[str]:
        """The names that get a new value at each step."""
        targets = [generator.target for node in self.comprehensions for generator in node.generators]
        return bound_names(*self.loops, *targets)

    def value(self, expression: ast.expr) -> Value | None:
        return self.values.get(ast.unparse(expression))

    def _around(self) -> list[ast.AST]:
        nodes = [self.node, *self.parsed.ancestors(self.node)]
        return nodes[: nodes.index(self.function)] if self.function else nodes


def running_scopes(evidence: Evidence) -> list[RunningScope]:
    """Outermost first."""
    scopes: list[RunningScope] = []
    for frame in evidence.user_frames:
        parsed, node, statement = frame.parsed, frame.node, frame.statement
        if frame.in_worker or not (parsed and node and statement):
            continue
        if not frame.function.startswith("<") or frame.function == "<module>":
            scopes.append(RunningScope(frame, parsed, node, statement, frame.values))
        elif scopes and scopes[-1].statement is statement:
            outer = scopes[-1]
            # A frame that was stopped as it started has no true position.
            inner = node if outer.node in parsed.ancestors(node) else outer.node
            scopes[-1] = replace(outer, node=inner, values={**outer.values, **frame.values})
    return scopes


def outside_the_model(scopes: Sequence[RunningScope]) -> list[RunningScope]:
    """The scopes down to the one that called a model."""
    return list(scopes[: next((index for index, scope in enumerate(scopes) if scope.is_forward), None)])


def length_of(value: Value | None) -> int | None:
    """An array's rows, or a container's items."""
    return None if value is None else value.shape[0] if value.shape else value.length


def block_of(parsed: ParsedCell, statement: ast.stmt) -> list[ast.stmt]:
    """The statement and its neighbours."""
    blocks = (getattr(parsed.parent(statement), field, []) for field in ("body", "orelse", "finalbody"))
    return next(block for block in blocks if statement in block)
