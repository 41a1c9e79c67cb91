"""The user's own code that was running at a failure, and the loops that it was in."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene, once
from nbmem.holders.evaluation import evaluate
from nbmem.holders.passive import is_a
from nbmem.records import Value
from nbmem.source.names import bound_names
from nbmem.source.parsing import Comprehension, Function, Loop, ParsedCell


@dataclass(frozen=True, eq=False)
class RunningScope:
    """A cell or one call of a function, with the comprehensions and lambdas that it was evaluating."""

    frame: Frame
    innermost: Frame  # that of a comprehension or lambda, if one was running
    parsed: ParsedCell
    node: ast.stmt | ast.expr
    statement: ast.stmt
    values: Mapping[str, Value]

    @property
    def function(self) -> Function | None:
        return self.parsed.function_of(self.node)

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

    def evaluate(self, expression: ast.expr) -> Any:
        return evaluate(expression, self.innermost.locals, self.frame.locals, self.frame.globals)

    def _around(self) -> list[ast.AST]:
        nodes = [self.node, *self.parsed.ancestors(self.node)]
        return nodes[: nodes.index(self.function)] if self.function else nodes


@once
def running_scopes(scene: Scene) -> list[RunningScope]:
    """Outermost first, down to the one that called a model."""
    scopes: list[RunningScope] = []
    for frame in scene.own_frames:
        parsed, node, statement = frame.parsed, frame.node, frame.statement
        if not (parsed and node and statement):
            continue
        if frame.function == "forward" and is_a(frame.instance, "torch.nn.Module"):
            break
        if not frame.function.startswith("<") or frame.function == "<module>":
            scopes.append(RunningScope(frame, frame, parsed, node, statement, frame.values))
        elif scopes and scopes[-1].statement is statement:
            outer = scopes[-1]
            # A frame that was stopped as it started has no true position.
            inner = node if outer.node in parsed.ancestors(node) else outer.node
            scopes[-1] = replace(outer, innermost=frame, node=inner, values={**outer.values, **frame.values})
    return scopes
