"""Keeps the sums over an array in float64 once the array itself is float32.

Along any axis but the last, numpy adds one row after another in the array's own type. A float32 total then stops
growing at 2**24 times the size of its terms.
"""

import ast
from collections.abc import Iterable

from nbmem.diagnose.facts.expressions import Evaluation
from nbmem.diagnose.facts.scene import Scene
from nbmem.holders.passive import instance_dict
from nbmem.records import Cell
from nbmem.source.editing import Editor, UnsafeEdit, keyword
from nbmem.source.names import Site, bound_names, calls, last_name, root_name
from nbmem.source.parsing import ParsedCell, parse
from nbmem.source.uses import Uses

# Where `dtype` comes among the arguments, the array being the first.
_ADDING = dict.fromkeys(("sum", "mean", "var", "std", "prod", "cumsum", "cumprod"), 2)
_ADDING |= {f"nan{name}": position for name, position in _ADDING.items()}
_ADDING |= {"reduce": 2, "accumulate": 2, "reduceat": 3, "trace": 4, "einsum": 99, "cumulative_sum": 99}
_WITHOUT_DTYPE = ("average", "norm", "trapz", "trapezoid")
_SAME_TYPE = ("reshape", "ravel", "flatten", "squeeze", "transpose", "swapaxes", "copy", "clip", "take", "round")
_OTHER_TYPE = ("arg", "is", "shape", "size", "count", "nonzero", "any", "all", "searchsorted", "digitize", "hist")


class WideSums:
    def __init__(self, scene: Scene, step: Evaluation, editor: Editor) -> None:
        assert step.failed is not None
        self._scene, self._step, self._made = scene, step, step.failed
        self.editors: dict[Cell, Editor] = {step.parsed.cell: editor}
        self._sites = list(dict.fromkeys([Site(step.parsed, step.parsed.top_level(self._made)), *self._ahead()]))
        self._code = [site.statement for site in self._sites]
        self._array = Uses([self._made], self._code, self._keeps_type)

    def widen(self) -> bool:
        """Returns whether there were any. Raises `UnsafeEdit` for one that cannot be made in float64."""
        found = [(parsed, call) for parsed, statement in self._sites for call in calls(statement)]
        sums = [(parsed, call) for parsed, call in found if self._adds_it_up(call) and self._is_later(parsed, call)]
        for parsed, call in sums:
            self._widen(parsed, call)
        return bool(sums)

    def _ahead(self) -> list[Site]:
        site, program = self._scene.site, self._scene.program
        return [*(Site(site.parsed, statement) for statement in program.rest), *program.ahead.code] if site else []

    def _is_numpys(self, call: ast.Call) -> bool:
        root = self._scene.program.lookup(root_name(call.func) or "None")
        return instance_dict(root).get("__name__") == "numpy" or instance_dict(root).get("__module__") == "numpy"

    def _name(self, call: ast.Call) -> str:
        is_bare = isinstance(call.func, ast.Name)
        return self._scene.program.aliases.get(last_name(call), last_name(call)) if is_bare else last_name(call)

    def _keeps_type(self, node: ast.AST) -> Iterable[ast.AST | None]:
        match node:
            case ast.Call(_, arguments) if self._is_numpys(node):
                name = self._name(node)
                return () if name in _ADDING or name.startswith(_OTHER_TYPE) else arguments
            case ast.Call(ast.Attribute(owner, method)) if method in _SAME_TYPE:
                return [owner]
            case ast.Subscript(owner) | ast.Attribute(owner, "T") | ast.UnaryOp(_, owner):
                return [owner]
            case ast.BinOp(left, _, right):
                return [left, right]
            case ast.Tuple(elements) | ast.List(elements):
                return elements
        return ()

    def _adds_it_up(self, call: ast.Call) -> bool:
        if self._name(call) not in (*_ADDING, *_WITHOUT_DTYPE):
            return False
        if self._is_numpys(call) or (isinstance(call.func, ast.Name) and call.func.id == "sum"):
            return any(given in self._array for given in call.args)
        return isinstance(call.func, ast.Attribute) and call.func.value in self._array

    def _is_later(self, parsed: ParsedCell, call: ast.Call | ast.Assign) -> bool:
        """Before the array is made, its name may stand for another."""
        made = self._made
        if parsed.cell != self._step.parsed.cell or parsed.function_of(call) is not parsed.function_of(made):
            return True
        loop = parsed.enclosing(made, ast.For, ast.While)
        return parsed.end(call) > parsed.end(made) or any(block is loop for block in parsed.ancestors(call))

    def _widen(self, parsed: ParsedCell, call: ast.Call) -> None:
        name, is_function = self._name(call), self._is_numpys(call)
        is_method = not is_function and isinstance(call.func, ast.Attribute)
        if name in _WITHOUT_DTYPE or not (is_function or is_method):
            raise UnsafeEdit(f"`{name}` would add up in float32, and takes no dtype")
        if keyword(call, "dtype") or len(call.args) + is_method > _ADDING[name]:
            return
        if self._may_be_another_type(parsed, call):
            raise UnsafeEdit(f"what `{name}` is called on may not be numpy's")
        (float64, needed), (float32, _) = self._scene.spell("numpy.float64"), self._scene.spell("numpy.float32")
        if parsed.cell not in self.editors:
            self.editors[parsed.cell] = Editor(parsed).add_import(needed)
        self.editors[parsed.cell].set_keyword(call, "dtype", float64)
        if self._meets_the_array(call):  # or their result would be float64 again
            self.editors[parsed.cell].append_to(call, f".astype({float32})")

    def _may_be_another_type(self, parsed: ParsedCell, call: ast.Call) -> bool:
        """The name is given another value before the call, or it is a parameter that other calls fill."""
        names = {node.id for node in ast.walk(call) if isinstance(node, ast.Name) and node in self._array}
        function = parsed.function_of(call)
        if function and names & {one.arg for one in function.args.args}:
            trees = (found.tree for found in map(parse, self._scene.cells) if found)
            callers = (one for tree in trees for one in calls(tree, function.name))
            if not all(any(part in self._array for part in ast.walk(one)) for one in callers):
                return True
        assignments = (node for code in self._code for node in ast.walk(code) if isinstance(node, ast.Assign))
        return any(
            names & bound_names(one)
            and one.value not in self._array
            and one in ast.walk(function or parsed.tree)
            and parsed.end(one) < parsed.start(call)
            and self._is_later(parsed, one)
            for one in assignments
        )

    def _meets_the_array(self, call: ast.Call) -> bool:
        total = Uses([call], self._code, lambda node: [node.value] if isinstance(node, ast.Subscript) else ())
        operations = (node for code in self._code for node in ast.walk(code) if isinstance(node, ast.BinOp))
        pairs = (pair for one in operations for pair in ((one.left, one.right), (one.right, one.left)))
        return any(first in total and second in self._array for first, second in pairs)
