"""What each line of a function loads and writes, read from its bytecode, so that no source is needed."""

import dis
from collections import defaultdict
from itertools import pairwise
from types import CodeType
from typing import Literal, NamedTuple

Path = tuple[str, ...]  # a name and its attributes; empty for a value that only running the code would tell

_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
_SHUFFLES = ("SWAP", "COPY", "ROT_", "DUP_")
_LOCAL_STORES = ("STORE_FAST", "STORE_NAME", "STORE_DEREF")
_CHANGE_A_DICT = frozenset({"pop", "update", "setdefault"})
# How far below the top of the stack each finds the object that it changes.
_WRITES = {"STORE_ATTR": 0, "DELETE_ATTR": 0, "STORE_SUBSCR": 1, "DELETE_SUBSCR": 1, "STORE_SLICE": 2}


class Use(NamedTuple):
    how: Literal["load", "attribute", "item", "in-place", "rebind"]
    path: Path


class Reading(NamedTuple):
    lines: dict[int, set[Use]]
    may_write: bool  # or call a method that changes a dict
    has_cleanup: bool  # whether some of it would still run after an error that is no `Exception`


def read(code: CodeType) -> Reading:
    instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG" or one.is_jump_target]
    starts, line = dict(dis.findlinestarts(code)), code.co_firstlineno
    lines: dict[int, set[Use]] = defaultdict(set)
    stack: list[Path] = []
    for one, following in pairwise(instructions):
        while starts and (first := next(iter(starts))) <= one.offset:
            line = starts.pop(first) or line
        if one.is_jump_target or one.opname.startswith(_SHUFFLES):
            stack.clear()
        if write := _write(one, following, stack, code):
            lines[line].add(write)
        _step(one, stack)
        lines[line].update(Use("load", path) for path in stack[-2:] if path and "LOAD_" in one.opname)
    writes = any(use.how != "load" for uses in lines.values() for use in uses)
    return Reading(dict(lines), writes or not _CHANGE_A_DICT.isdisjoint(code.co_names), _has_cleanup(instructions))


def _write(one: dis.Instruction, following: dis.Instruction, stack: list[Path], code: CodeType) -> Use | None:
    name = one.opname
    if name in _WRITES:
        target = stack[-1 - _WRITES[name]] if len(stack) > _WRITES[name] else ()
        return Use("attribute" if name.endswith("ATTR") else "item", target)
    if name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        return Use("rebind", ())
    if name in ("STORE_DEREF", "DELETE_DEREF") and one.argval in code.co_freevars:
        return Use("rebind", ())
    if name.startswith("INPLACE_") or (name == "BINARY_OP" and one.argrepr.endswith("=")):
        return Use("in-place", _names(following)[:1] if following.opname.startswith(_LOCAL_STORES) else ())
    return None


def _step(one: dis.Instruction, stack: list[Path]) -> None:
    """Follow the paths on the interpreter's stack. Whatever is not understood becomes unknown."""
    name, owner = one.opname, stack[-1] if stack else ()
    effect = dis.stack_effect(one.opcode, one.arg, jump=False)
    if effect < 0:
        del stack[effect:]
    stack += [()] * effect
    if name.startswith(_LOADS) and name != "LOAD_FAST_AND_CLEAR":
        stack[-len(_names(one)) :] = [(loaded,) for loaded in _names(one)]
    elif name in ("LOAD_ATTR", "LOAD_METHOD"):
        stack[-1:] = [owner and (*owner, one.argval)]
    elif not name.startswith("LOAD_") or effect <= 0:
        stack[-1:] = [()]


def _names(one: dis.Instruction) -> Path:
    """Since Python 3.13, one instruction may have two."""
    return one.argval if isinstance(one.argval, tuple) else (one.argval,)


def _has_cleanup(instructions: list[dis.Instruction]) -> bool:
    """Whether there is a `finally` or a bare `except`. A `with` is judged by its own methods."""
    names = [one.opname for one in instructions]
    handlers = names.count("PUSH_EXC_INFO") + names.count("SETUP_FINALLY") - names.count("WITH_EXCEPT_START")
    typed = names.count("CHECK_EXC_MATCH") + names.count("JUMP_IF_NOT_EXC_MATCH")
    return handlers > typed or any(one.argval == "BaseException" for one in instructions)
