"""Changes the options in a `DataLoader(...)` call."""

import ast
from collections.abc import Mapping

from nbmem.diagnose.workers.loaders import argument
from nbmem.source.editing import Editor, UnsafeEdit, keyword

_NEED_WORKERS = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def set_options(editor: Editor, call: ast.Call, changes: Mapping[str, object]) -> Editor:
    """The same `changes` as the action `rebuild_loader` takes. What zero workers forbid is removed."""
    dropped = _NEED_WORKERS if changes.get("num_workers") == 0 else ()
    if dropped and any(given.arg is None for given in call.keywords):
        raise UnsafeEdit("the call's ** arguments may need workers")
    for option, value in changes.items():
        if given := argument(call, option):
            editor.replace(given, repr(value))
        else:
            editor.set_keyword(call, option, repr(value))
    for option in dropped:
        if argument(call, option) and not keyword(call, option):
            raise UnsafeEdit(f"`{option}` is given by position")
        editor.remove_keyword(call, option)
    return editor
