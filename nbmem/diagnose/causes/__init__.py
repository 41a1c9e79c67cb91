"""One module for each cause, named after its id, with `judge(facts) -> Finding | None`.

Its docstring is its page in the manual. It sees only the facts, so a report's facts can be judged again anywhere.
"""

import importlib
import pkgutil
from types import ModuleType


def cause_ids() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load_cause(cause: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{cause.replace('-', '_')}")
