"""How far the failed statement may have got, read from its frames and the code that it reaches."""

import ast
from typing import NamedTuple, get_args

from nbmem.diagnose.evidence import Evidence, Frame
from nbmem.source.changes import Touch, carried, fresh_names, touches
from nbmem.source.names import Site, calls, last_name, local_names, reached, walk_scope
from nbmem.source.parsing import Comprehension, Function, Loop, ParsedCell

_NO_RESULTS = ("tqdm", "GradScaler", "Progress")  # their `update` does not add to anything that the user keeps


class _Scope(NamedTuple):
    parsed: ParsedCell
    code: ast.stmt  # the failed statement, or a function
    frame: Frame | None  # None for a function that was not running at the failure


class Progress:
    def __init__(self, evidence: Evidence, site: Site, skipped: list[ast.stmt]) -> None:
        self._evidence, self._site = evidence, site
        self._skipped = {node for statement in skipped for node in ast.walk(statement)}
        scopes: dict[ast.stmt, _Scope] = {site.statement: _Scope(site.parsed, site.statement, None)}
        for found in reached(evidence.cells, [site.statement]).values():
            if found and isinstance(found.statement, Function):
                scopes[found.statement] = _Scope(found.parsed, found.statement, None)
        for frame in reversed(evidence.user_frames):
            if (parsed := frame.parsed) and (node := frame.node) and not frame.in_worker:
                code = parsed.function_of(node) or parsed.top_level(node)
                if isinstance(code, Function) or code is site.statement:
                    scopes[code] = _Scope(parsed, code, frame)
        self._scopes = list(scopes.values())

    def calls(self, *names: str) -> bool:
        return any(calls(scope.code, *names) for scope in self._scopes)

    def changes(self) -> dict[str, list[Touch]]:
        """By variable, the changes that may have been made and would be made again."""
        found: dict[str, list[Touch]] = {}
        fresh = fresh_names(touch for touch in touches(self._site.statement) if touch.target not in self._skipped)
        for scope in self._scopes:
            for touch in carried(scope.code, self._skipped):
                name = self._variable(touch, scope)
                value = self._evidence.variables.get(name or "")
                if not name or not value or name in fresh or value.kind == "module":
                    continue
                if self._may_have_run(touch.target, scope) and not any(word in value.type for word in _NO_RESULTS):
                    renamed = ast.parse(name + ast.unparse(touch.target)[len(touch.name) :], mode="eval").body
                    found.setdefault(name, []).append(Touch(touch.how, name, renamed))
        return found

    def may_have_run_backward(self) -> bool:
        in_backward = any(frame.function == "backward" for frame in self._evidence.frames)
        return in_backward or any(
            self._may_have_run(call, scope) for scope in self._scopes for call in calls(scope.code, "backward")
        )

    def trains_lasting_weights(self) -> bool:
        """Whether weights exist that the statement did not make itself, and so will not make afresh."""
        lasting = self._evidence.uses - fresh_names(touches(self._site.statement))
        values = [self._evidence.variables[name] for name in lasting if name in self._evidence.variables]
        return any(value.kind in ("model", "optimizer", "other") or value.requires_grad for value in values) or any(
            holder.part("weights") and lasting.intersection(holder.roots) for holder in self._evidence.holders
        )

    def consumed_iterators(self) -> list[str]:
        lasting = self._evidence.uses - fresh_names(touches(self._site.statement))
        values = self._evidence.variables
        iterators = {name for name in lasting if name in values and values[name].kind == "iterator"}
        read = {touch.name for touch in touches(self._site.statement) if touch.target not in self._skipped}
        return sorted(iterators & read)

    def _variable(self, touch: Touch, scope: _Scope) -> str | None:
        """The notebook's name for what was touched, which in a function may be an argument."""
        if not isinstance(scope.code, Function) or touch.name not in local_names(scope.code):
            return touch.name
        local = scope.frame and scope.frame.values.get(touch.name)
        if not local or touch.how == "bind" or local.kind in ("number", "text", "tuple", "none"):
            return None
        return next(
            (name for name, value in self._evidence.variables.items() if value.identity == local.identity), None
        )

    def _may_have_run(self, node: ast.expr, scope: _Scope) -> bool:
        if not self._evidence.optimizer_steps and _follows_a_step(node, scope.code):
            return False
        failed = scope.frame.statement if scope.frame else None
        if failed is None or self._repeats_up_to(scope):
            return True
        return scope.parsed.end(node) <= scope.parsed.start(failed) or (
            hasattr(failed, "body") and scope.parsed.end(node) <= scope.parsed.end(failed)
        )

    def _repeats_up_to(self, scope: _Scope) -> bool:
        """Whether this scope's frame, or one that called it, was inside a loop."""
        for frame in self._evidence.user_frames:
            parsed, node = frame.parsed, frame.node
            if parsed and node and parsed.enclosing(node, *get_args(Loop | Comprehension)):
                return True
            if frame is scope.frame:
                break
        return False


def _follows_a_step(node: ast.expr, code: ast.stmt) -> bool:
    """With no optimizer step made, what comes after the loop's unconditional `step()` has not run."""
    blocks = [block for part in getattr(code, "body", []) for block in walk_scope(part) if isinstance(block, Loop)]
    return any(
        isinstance(statement, ast.Expr) and last_name(statement.value) == "step" and statement.lineno < node.lineno
        for block in (code, *blocks)
        if isinstance(block, Loop | Function) and any(calls(block, "backward"))
        for statement in block.body
    )
