"""The statements that work on one batch, and the expressions by which its rows enter them."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nbmem.diagnose.facts.batches.rows import Form, layout
from nbmem.diagnose.facts.batches.size_source import Batching, calling_frames
from nbmem.diagnose.facts.frames import Frame
from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.catalog import describe
from nbmem.holders.evaluation import truth, whole_number
from nbmem.holders.passive import full_name, is_a
from nbmem.source.changes import only_sets_modes, touches
from nbmem.source.names import bound_names, calls, last_name, local_names, root_name, walk_scope
from nbmem.source.parsing import Comprehension, Function, ParsedCell

_SEQUENTIAL = "torch.nn.modules.container.Sequential"
_FLATTENING = ("view", "reshape", "flatten")


class Input(NamedTuple):
    node: ast.expr
    form: Form | Literal["count"]  # a count is the number of rows: `n` after `n = len(inputs)`
    per_row: int = 1  # above 1 where batch and sequence have been flattened into one dimension


@dataclass(frozen=True)
class BatchStep:
    parsed: ParsedCell
    frame: Frame
    statements: tuple[ast.stmt, ...]  # neighbours, from the first that runs the model; in training, to `backward`
    inputs: tuple[Input, ...]
    rows: int
    objective: ast.expr | None = None  # what `backward` is called on
    sequences: Mapping[str, int] = field(default_factory=dict)  # how many layers each `Sequential` that it calls has

    @property
    def computing(self) -> list[ast.stmt]:
        """The statements that work out the loss, without the bookkeeping between them."""
        found: list[ast.stmt] = []
        for statement in self.statements:
            if only_computes(statement, bound_names(*found)):
                found.append(statement)
        return found

    @property
    def failed_on_its_rows(self) -> bool:
        """Whether the failing statement works on the batch, or on something that was made from it."""
        if self.objective and self.frame.statement in list(ast.walk(self.statements[-1])):
            return True
        inputs = {one.node for one in self.inputs}
        derived: set[str] = set()

        def reads_rows(code: ast.AST) -> bool:
            return any(node in inputs or getattr(node, "id", None) in derived for node in ast.walk(code))

        for statement in (node for outer in self.statements for node in walk_scope(outer)):
            if statement is self.frame.statement:
                return reads_rows(statement)
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For) and reads_rows(statement):
                derived |= bound_names(statement)
        return False


def only_computes(statement: ast.stmt, own: set[str]) -> bool:
    """Whether a statement does nothing but give values to names. It may add to the step's `own`."""
    match statement:
        case ast.Assign(targets):
            stores = (node for target in targets for node in ast.walk(target))
            adds_up = any(touch.name not in own and touch.name in bound_names(statement) for touch in _added(statement))
            return not adds_up and not any(isinstance(node, ast.Attribute | ast.Subscript) for node in stores)
        case ast.AnnAssign(ast.Name()):
            return True
        case ast.AugAssign(ast.Name(name)):
            return name in own
        case ast.With(_, body) if only_sets_modes(statement):
            return all(only_computes(inner, own | bound_names(*body[:index])) for index, inner in enumerate(body))
        case ast.For(target, _, body, []):  # a penalty, added up over the parameters
            known = own | bound_names(target)
            return all(only_computes(inner, known | bound_names(*body[:index])) for index, inner in enumerate(body))
        case ast.If(_, body, orelse):
            return all(
                only_computes(inner, own | bound_names(*body[:index])) for index, inner in enumerate(body + orelse)
            )
    return False


def _added(statement: ast.Assign) -> Iterator[Any]:
    """What `total = total + loss` adds to."""
    if isinstance(statement.value, ast.BinOp) and isinstance(statement.value.op, ast.Add):
        yield from touches(statement.value.left) if isinstance(statement.value.left, ast.Name) else ()


def find_step(scene: Scene, batching: Batching) -> BatchStep | None:
    frames = calling_frames(scene)
    if batching.frame is not None:
        frames = frames[next(index for index, frame in enumerate(frames) if frame is batching.frame) :]
    for find in (_training, _inference):
        for frame in reversed(frames):
            if found := find(frame):
                statements, objective = found
                if step := _with_inputs(frame, statements, objective, batching):
                    return step
    return None


def _blocks(frame: Frame) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Each block around the failing statement, out to the nearest loop or function, with its member that failed."""
    parsed, member = frame.parsed, frame.statement
    while parsed and member and isinstance(parent := parsed.parent(member), ast.stmt):
        yield parsed.block_of(member), member
        if isinstance(parent, ast.For | ast.While | Function):
            return
        member = parent


def _training(frame: Frame) -> tuple[Sequence[ast.stmt], ast.expr | None] | None:
    for block, failed in _blocks(frame):
        for index, statement in enumerate(block):
            # One loop for both phases: `if phase == "train": loss.backward()`.
            guarded = isinstance(statement, ast.If) and not statement.orelse and truth(frame.evaluate(statement.test))
            objective = _objective(frame, statement.body[0] if isinstance(statement, ast.If) and guarded else statement)
            if objective and failed in block[: index + 1] and (index or calls(objective)):
                first = next(at for at, one in enumerate(block) if one is failed or _runs_model(frame, one))
                return block[first : index + 1], objective
    return None


def _inference(frame: Frame) -> tuple[Sequence[ast.stmt], ast.expr | None] | None:
    if frame.statement is None:
        return None
    block, failed = next(_blocks(frame), ([frame.statement], frame.statement))
    first = next(at for at, one in enumerate(block) if one is failed or _runs_model(frame, one))
    return block[first:], None


def _objective(frame: Frame, statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Attribute(_, "scale"), [loss]), "backward"), [], [])):
            return loss
        case ast.Expr(ast.Call(ast.Attribute(loss, "backward"), [], [])):
            return loss
        case ast.Expr(ast.Call(ast.Attribute(owner, "backward"), [loss], [])) if _is_not_a_tensor(frame, owner):
            return loss  # `accelerator.backward(loss)`
    return None


def _is_not_a_tensor(frame: Frame, node: ast.expr) -> bool:
    return (value := frame.value(node)) is not None and value.kind != "tensor"


def _runs_model(frame: Frame, statement: ast.stmt | None) -> bool:
    if statement is None or isinstance(statement, ast.Expr):
        return False
    if any(value.has_graph for name in bound_names(statement) if (value := frame.values.get(name))):
        return True
    used = (node for call in calls(statement) for node in (call.func, *call.args))
    return any(is_a(frame.evaluate(node), "torch.nn.Module") for node in used)


def _with_inputs(
    frame: Frame, statements: Sequence[ast.stmt], objective: ast.expr | None, batching: Batching
) -> BatchStep | None:
    assert frame.parsed
    varying = _varying(frame.parsed, frame.node or statements[0])
    working = BatchStep(frame.parsed, frame, tuple(statements), (), 0).computing if objective else statements
    reads = list(_outside_reads(frame, [*working, *([objective] if objective else [])], varying))
    shapes = [(node, found) for node, value in reads if (found := layout(value))]
    if (rows := _rows([count for _, (_, count) in shapes], reads, batching)) is None:
        return None
    inputs = [Input(node, form) for node, (form, count) in shapes if count == rows]
    inputs += [
        Input(node, form, count // rows)
        for node, (form, count) in shapes
        if count > rows and count % rows == 0 and _was_flattened(frame.parsed, node)
    ]
    counts = [Input(node, "count") for node, value in reads if rows > 1 and _is_count(frame.parsed, node, value, rows)]
    called: dict[str, Any] = {
        ast.unparse(call.func): frame.evaluate(call.func) for one in statements for call in calls(one)
    }
    sequences = {name: len(model) for name, model in called.items() if full_name(type(model)) == _SEQUENTIAL}
    step = BatchStep(frame.parsed, frame, tuple(statements), (*inputs, *counts), rows, objective, sequences)
    return step if inputs else None


def _varying(parsed: ParsedCell, node: ast.AST) -> set[str]:
    """The names that are new with each batch."""
    if loop := parsed.enclosing(node, ast.ListComp, ast.GeneratorExp):
        assert isinstance(loop, Comprehension)
        return {name for generator in loop.generators for name in bound_names(generator.target)}
    around = parsed.enclosing(node, ast.For, ast.While, ast.FunctionDef)
    return local_names(around) if isinstance(around, Function) else bound_names(around) if around else set()


def _outside_reads(frame: Frame, code: Sequence[ast.AST], varying: set[str]) -> Iterator[tuple[ast.expr, Any]]:
    """The largest expressions that have a value from before the step, and that differ from batch to batch."""
    for node, own in reads_in_order(code):
        pending = [node]
        while pending:
            current = pending.pop()
            names = {name.id for name in ast.walk(current) if isinstance(name, ast.Name)}
            is_path = isinstance(current, ast.Name | ast.Attribute | ast.Subscript) and not names & own
            if is_path and isinstance(current, ast.expr) and names & varying:
                value = frame.evaluate(current)
                if layout(value) or whole_number(value) is not None:
                    yield current, value
                    continue
            if not isinstance(current, ast.Slice):
                pending.extend(reversed(list(ast.iter_child_nodes(current))))


def reads_in_order(
    code: Sequence[ast.AST], own: frozenset[str] = frozenset()
) -> Iterator[tuple[ast.AST, frozenset[str]]]:
    """Each expression that the code evaluates, with the names that the code has bound by then."""
    for node in code:
        if isinstance(node, ast.With):
            yield from reads_in_order(node.body, own)
        elif isinstance(node, ast.For):
            yield node.iter, own
            yield from reads_in_order(node.body, own | bound_names(node.target))
        elif isinstance(node, ast.If):
            yield node.test, own
            yield from reads_in_order(node.body, own)
            yield from reads_in_order(node.orelse, own)
        elif isinstance(node, ast.expr):
            yield node, own
        elif isinstance(value := getattr(node, "value", None), ast.expr):
            yield value, own
        own |= bound_names(node)


def _rows(counts: list[int], reads: list[tuple[ast.expr, Any]], batching: Batching) -> int | None:
    """The size itself, or that of a last, short batch."""
    size = batching.size
    if size in counts or (counts and all(count % size == 0 for count in counts)):
        return size
    if any(size in (describe(value).shape or ()) for _, value in reads):
        return None  # the batch is not the leading dimension
    length = batching.length
    return next((count for count in counts if 0 < count < size and (not length or count == length % size)), None)


def _assignments(parsed: ParsedCell, node: ast.expr) -> list[ast.Assign]:
    scope = parsed.enclosing(node, ast.For, ast.While, ast.FunctionDef)
    inside = (inner for statement in getattr(scope, "body", ()) for inner in walk_scope(statement))
    return [inner for inner in inside if isinstance(inner, ast.Assign) and root_name(node) in bound_names(inner)]


def _was_flattened(parsed: ParsedCell, node: ast.expr) -> bool:
    return any(calls(assignment, *_FLATTENING) for assignment in _assignments(parsed, node))


def _is_count(parsed: ParsedCell, node: ast.expr, value: object, rows: int) -> bool:
    parts = (part for assignment in _assignments(parsed, node) for part in ast.walk(assignment.value))
    return whole_number(value) == rows and any(last_name(part) in ("len", "size", "shape") for part in parts)
