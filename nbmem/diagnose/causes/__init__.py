"""One module for each cause, named after its id. Its docstring is its page in the manual.

A cause has `judge(evidence) -> Finding | None`, which is pure. If it needs more than the common evidence, it also has
`collect(live)`, which returns plain data or None; `judge` finds that with `evidence.fact(ItsType)`.
"""

import importlib
import pkgutil
from types import ModuleType


def cause_ids() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load_cause(cause: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{cause.replace('-', '_')}")
