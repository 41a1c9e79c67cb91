"""Rewrites a training step to take its batch in pieces, and add up their gradients.

loss = 0.0
for start in range(0, len(inputs), micro_batch_size):
    part = slice(start, start + micro_batch_size)
    loss_part = criterion(model(inputs[part]), targets[part])
    share = len(inputs[part]) / len(inputs)
    (loss_part * share).backward()
    loss += loss_part.detach() * share
"""

import ast
import re
from collections.abc import Iterator
from itertools import count

from nbmem.diagnose.facts.batches.steps import BatchStep, Input, reads_in_order
from nbmem.diagnose.facts.dry_run.measure import OBJECTIVE, Combination, Measurement
from nbmem.diagnose.facts.scene import Scene
from nbmem.records import Edit
from nbmem.source.changes import touches
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.source.names import bound_names, calls, global_reads, root_name, words
from nbmem.source.rearranging import Rearranged


class Accumulation:
    def __init__(self, scene: Scene, step: BatchStep, measurement: Measurement) -> None:
        assert step.objective
        self._scene, self._step, self._parsed, self._measurement = scene, step, step.parsed, measurement
        self._objective, self._computing, last = step.objective, step.computing, step.statements[-1]
        self._backward = last.body[0] if isinstance(last, ast.If) else last
        others = [statement for statement in step.statements[:-1] if statement not in self._computing]
        self._before = [statement for statement in others if calls(statement, "zero_grad")]
        self._after = [statement for statement in others if statement not in self._before]
        self._taken = set().union(*(words(cell.source) for cell in scene.cells))
        self._bound, self._inputs = bound_names(*self._computing), [one.node for one in step.inputs]
        self._check()
        self._how = self._combination(OBJECTIVE) or self._presumed
        needed = (path for name in sorted(self._bound) for path in self._needed_of(name))
        self._gathered = {path: self._way_to_gather(path) for path in needed}
        rebound = self._bound & set(map(root_name, self._inputs))
        self._renamed = {name: self._new(f"{name}_part") for name in sorted(self._bound & {*self._gathered, *rebound})}
        self._lists = {
            path: self._new(f"{_as_name(path)}_parts") for path, how in self._gathered.items() if how == "rows"
        }
        self._totals = {
            path: path if path in self._bound else self._new(f"{_as_name(path)}_total")
            for path in self._gathered
            if path not in self._lists
        }
        self._size, self._start, self._part, self._share, self._rows = map(
            self._new, ("micro_batch_size", "start", "part", "share", "rows")
        )

    @property
    def gathered_per_row(self) -> int:
        return sum(self._measurement.row_bytes.get(name, 0) for name in self._lists)

    @property
    def partial(self) -> list[str]:
        """The notebook's variables that are left with the values of one piece."""
        in_function = self._parsed.function_of(self._backward) is not None
        loops = (node for statement in self._computing for node in ast.walk(statement) if isinstance(node, ast.For))
        others = {"_", *self._renamed, *bound_names(*(loop.target for loop in loops))}
        return [] if in_function else sorted(self._bound - others)

    def edit(self, size: int) -> Edit:
        statements, (cat, needed_import) = self._step.statements, self._scene.spell("torch.cat")
        block = Rearranged(self._parsed, statements, self._in_parts())
        guard, later = [], []
        if isinstance(last := statements[-1], ast.If):
            guard, later = block.new([f"if {self._parsed.text(last.test)}:"]), last.body[1:]
        share = [f"{self._share} = {self._length(of_part=True)} / {self._length()}"] if self._is_weighted else []
        piece = [
            *block.new([f"{self._part} = slice({self._start}, {self._start} + {self._size})"]),
            *block.own(self._computing),
            *block.new(share),
            *(block.header(last) if guard else []),
            *block.own([self._backward]),
            *block.new(self._gathering()),
        ]
        lines = [
            *block.own(self._before),
            *block.new(self._opening()),
            *block.deeper(piece),
            *block.new(f"{name} = {cat}({parts})" for name, parts in self._lists.items()),
            *block.new(f"{path} = {total}" for path, total in self._totals.items() if path != total),
            *block.own(self._after),
            *(guard if later else []),
            *block.own(later),
        ]
        editor = block.replaced_by(lines).insert_before(self._parsed.top_level(last), f"{self._size} = {size}")
        return editor.add_import(needed_import if self._lists else "").edit()

    @property
    def _presumed(self) -> Combination:
        return "sum" if self._measurement.likely_sum else "mean"

    @property
    def _is_weighted(self) -> bool:
        return "mean" in (self._how, *self._gathered.values())

    def _combination(self, name: str) -> Combination | None:
        return self._measurement.combinations.get(name)

    def _check(self) -> None:
        step, scope = self._step, self._parsed.enclosing(self._backward, ast.For, ast.While, ast.FunctionDef)
        if scope is None or len(calls(scope, "backward")) != 1 or not self._measurement.compared:
            raise UnsafeEdit("the step does not have just one backward pass that could be tried in pieces")
        if any(one.per_row != 1 for one in step.inputs):
            raise UnsafeEdit("the batch was flattened")
        inputs = {node for one in step.inputs for node in ast.walk(one.node)}
        moved = bound_names(*self._after)
        for expression, own in reads_in_order([*self._computing, self._objective]):
            for node in ast.walk(expression):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in own:
                    value = step.frame.values.get(node.id)
                    carried = node.id in self._bound and node not in inputs
                    if carried or node.id in moved or (value and value.has_graph):
                        raise UnsafeEdit(f"`{node.id}` carries over from outside the piece")
        for statement in self._after:
            later = [one for one in self._computing if self._parsed.start(one) > self._parsed.start(statement)]
            escapes = any(isinstance(node, ast.Continue | ast.Break | ast.Return) for node in ast.walk(statement))
            depends = bound_names(*later) & global_reads(statement) or _prepares(statement, [*later, self._objective])
            if escapes or depends or self._is_in_place(statement):
                raise UnsafeEdit("a statement between the forward and the backward pass cannot be moved")

    def _is_in_place(self, statement: ast.stmt) -> bool:
        """Whether it may change a result that the loss goes on to use, or keep one for a later backward pass."""
        stores = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
        changed = [call.func for call in calls(statement) if ast.unparse(call.func).endswith(("_", "retain_grad"))]
        return any(root_name(node) in self._bound for node in (*stores, *changed))

    def _needed_of(self, name: str) -> list[str]:
        """What code outside the pieces may read of what they assign to the name: all of it, or some of its fields."""
        function = self._parsed.function_of(self._backward)
        inside = {node for statement in (*self._computing, self._backward) for node in ast.walk(statement)}
        start = self._parsed.start(self._step.statements[0])
        names = (node for node in ast.walk(function or self._parsed.tree) if isinstance(node, ast.Name))
        reads = (node for node in names if node.id == name and isinstance(node.ctx, ast.Load) and node not in inside)
        later = [node for node in reads if self._parsed.start(node) > start and not self._is_bound_again(node)]
        fields = {ast.unparse(self._parsed.parent(node) or node) for node in later}
        is_record = name not in self._measurement.tensors and name not in map(root_name, self._inputs)
        if later and is_record and fields <= self._measurement.tensors:
            return sorted(fields)
        return [name] if later or (function is None and self._is_loss(name)) else []

    def _is_bound_again(self, node: ast.Name) -> bool:
        """Whether the read belongs to another loop or function, which gives the name its own value."""
        own = set(self._parsed.ancestors(self._backward))
        around = (one for one in self._parsed.ancestors(node) if one not in own)
        scopes = (one for one in around if isinstance(one, ast.For | ast.While | ast.FunctionDef))
        return any(node.id in bound_names(*scope.body, getattr(scope, "target", scope)) for scope in scopes)

    def _is_loss(self, name: str) -> bool:
        return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(self._objective)) and (
            self._combination(name) in ("mean", "sum") or ast.unparse(self._objective) == name
        )

    def _way_to_gather(self, name: str) -> Combination:
        how = self._combination(name) or ("rows" if name in self._measurement.row_bytes else None)
        if how is None and ast.unparse(self._objective) == name:
            return self._how
        if how is None or name not in self._measurement.tensors:
            raise UnsafeEdit(f"`{name}` is used after the step, and cannot be put together from its pieces")
        return how

    def _new(self, name: str) -> str:
        numbered = (f"{name}_{number}" for number in count(2))
        return name if name not in self._taken else next(one for one in numbered if one not in self._taken)

    def _opening(self) -> Iterator[str]:
        yield from (f"{total} = 0" for total in self._totals.values())
        yield from (f"{parts} = []" for parts in self._lists.values())
        if self._leading.form == "dict":
            yield f"{self._rows} = len(next(iter({self._text(self._leading)}.values())))"
        yield f"for {self._start} in range(0, {self._length()}, {self._size}):"

    def _gathering(self) -> Iterator[str]:
        for name, how in self._gathered.items():
            value = f"{self._renamed.get(name, name)}.detach()"
            if how == "rows":
                yield f"{self._lists[name]}.append({value})"
            else:
                yield f"{self._totals[name]} += {value}" + (f" * {self._share}" if how == "mean" else "")

    def _length(self, *, of_part: bool = False) -> str:
        """The rows of the whole batch, or of the piece in hand."""
        one = self._leading
        if one.form == "dict":
            return f"min({self._size}, {self._rows} - {self._start})" if of_part else self._rows
        whole = self._text(one) + ("[0]" if one.form == "sequence" else "")
        return f"len({whole}[{self._part}])" if of_part else f"len({whole})"

    @property
    def _leading(self) -> Input:
        """The input whose length is the plainest to write."""
        return min((one for one in self._step.inputs if one.form != "count"), key=lambda one: one.form != "array")

    def _text(self, one: Input) -> str:
        return ast.unparse(one.node) if "\n" in (text := self._parsed.text(one.node)) else text

    def _part_of(self, one: Input) -> str:
        text, part = self._parsed.text(one.node), self._part
        key, value = self._new("key"), self._new("value")
        return {
            "array": f"{text}[{part}]",
            "dict": f"{{{key}: {value}[{part}] for {key}, {value} in {text}.items()}}",
            "sequence": f"[{value}[{part}] for {value} in {text}]",
            "count": self._length(of_part=True),
        }[one.form]

    def _in_parts(self) -> Edit:
        """The changes within the step's statements: parts for the inputs, new names, and the weight of the piece."""
        editor, scaled = Editor(self._parsed), self._parsed.parent(self._objective)
        if self._how == "mean":
            atom = isinstance(self._objective, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
            bare = isinstance(scaled, ast.Attribute) and atom
            loose = not atom and not isinstance(getattr(self._objective, "op", None), ast.Mult | ast.Div)
            editor.surround(self._objective, "(" * (bare + loose), ")" * loose + f" * {self._share}" + ")" * bare)
        inputs = {node for one in self._step.inputs for node in ast.walk(one.node)}
        for one in self._step.inputs:
            editor.replace(one.node, self._part_of(one))
        for node in (node for code in (*self._computing, self._objective) for node in ast.walk(code)):
            if isinstance(node, ast.Name) and node.id in self._renamed and node not in inputs:
                editor.replace(node, self._renamed[node.id])
        return editor.edit()


def _as_name(path: str) -> str:
    """`logits`, for `outputs.logits` or `outputs['logits']`."""
    last = re.findall(r"\w+", path)[-1]
    return str(last) if last.isidentifier() else "field"


def _prepares(statement: ast.stmt, later: list[ast.AST]) -> bool:
    """Whether it changes something that the later code reads: `self.code = encoder(x)`, `decoder.eval()`."""
    changed = [touch.target for touch in touches(statement) if touch.how != "read"]
    switches = calls(statement, "train", "eval", "requires_grad_")
    changed += [call.func.value for call in switches if isinstance(call.func, ast.Attribute)]
    read = {ast.unparse(node) for code in later for node in ast.walk(code) if isinstance(node, ast.expr)}
    return any(ast.unparse(target) in read for target in changed)
