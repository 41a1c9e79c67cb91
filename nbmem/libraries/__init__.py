"""What nbmem knows of each library: one file for each, named after its package, with a tuple `ROWS`.

A file is read only once the notebook has imported its library, and it never imports that library itself.
"""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from nbmem.holders.passive import MISSING, attribute, class_attribute, is_a
from nbmem.libraries.rows import Row

R = TypeVar("R", bound=Row)


def library_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "rows"]


def rows_of(library: str) -> tuple[Row, ...]:
    rows: tuple[Row, ...] = importlib.import_module(f"{__name__}.{library}").ROWS
    return rows


def known(kind: type[R]) -> Iterator[tuple[R, Any]]:
    """Each row of this kind whose function has been imported, with the live function."""
    for library in (name for name in library_names() if name in sys.modules):
        for row in rows_of(library):
            if isinstance(row, kind) and (function := live_object(row.function)) is not MISSING:
                yield row, function


def live_object(dotted: str) -> Any:
    """MISSING until its module is imported."""
    if dotted in sys.modules:
        return sys.modules[dotted]
    start, _, name = dotted.rpartition(".")
    owner = live_object(start) if start else MISSING
    found = attribute(owner, name)
    return class_attribute(owner, name) if found is MISSING and is_a(owner, type) else found
