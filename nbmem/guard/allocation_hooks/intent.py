"""Whether a request is sure to be written, told from the instruction that makes it. In doubt, it is not."""

import ast
import linecache
import opcode
import re
from functools import lru_cache
from itertools import islice
from types import FrameType

from nbmem.guard.frames import package_of

# Calls that reserve memory and may never touch most of it.
_RESERVING = re.compile(
    r"(new_)?empty\w*|\w*ndarray|recarray|__new__|\w*Tensor|\w*Storage|resize\w*|fromfile|fromiter|read1?|recv\w*"
)
_NATIVE = ("builtin_function_or_method", "type", "ufunc", "_ArrayFunctionDispatcher")
_FILL_WHAT_THEY_RESERVE = frozenset({"numpy", "pandas", "scipy", "sklearn"})


def is_sure_to_be_written(caller: FrameType) -> bool:
    code = caller.f_code
    instruction = opcode.opname[code.co_code[caller.f_lasti]]
    if "CALL" not in instruction:
        return True  # an operator, a comparison or an index makes a result
    names = [_callee(call, caller) for call in _running_calls(caller)]
    if not names or None in names:
        return False
    if package_of(caller) in _FILL_WHAT_THEY_RESERVE and not _RESERVING.fullmatch(code.co_name):
        return True
    return not any(_RESERVING.fullmatch(name or "") for name in names)


def _callee(call: ast.Call, frame: FrameType) -> str | None:
    """The function's own name; None where it could be any. Reading a frame's locals would keep them alive."""
    code = frame.f_code
    match call.func:
        case ast.Attribute(attr="read") if not call.args:
            return "readall"
        case ast.Attribute(attr=name):
            return None if name.startswith("_") else name
        case ast.Name(name) if name not in (*code.co_varnames, *code.co_freevars, *code.co_cellvars):
            function = frame.f_globals.get(name, frame.f_builtins.get(name))
            return str(getattr(function, "__name__", "")) if type(function).__name__ in _NATIVE else None
    return None


def _running_calls(frame: FrameType) -> list[ast.Call]:
    """Python 3.10 records no columns, so there it may be any call on the line."""
    code, line = frame.f_code, frame.f_lineno
    calls = _calls_in("".join(linecache.getlines(code.co_filename, frame.f_globals)))
    if positions := getattr(code, "co_positions", None):
        _, end_line, _, end_column = next(islice(positions(), frame.f_lasti // 2, None))
        return [call for call in calls if (call.end_lineno, call.end_col_offset) == (end_line, end_column)]
    return [call for call in calls if call.lineno <= line <= (call.end_lineno or 0)]


@lru_cache(4)
def _calls_in(source: str) -> list[ast.Call]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):
        return []
