"""Whether code may give other results in another worker, told from the names in its bytecode."""

import re
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from nbmem.holders.callees import is_users_module, names_in
from nbmem.holders.children import nearby
from nbmem.holders.passive import ancestors, class_module, class_name, instance_dict, is_a, namespace

_DRAWS = re.compile(
    r"(?i:rand(?!om_state$))|Jitter|Augment|^(shuffle|choices?|sample|permutation|multinomial|integers|default_rng)$"
    r"|^(uniform|normal|gauss|bernoulli|poisson|dropout)_?$"
)
_ENTRIES = ("__getitem__", "__getitems__", "__iter__", "__call__", "forward")
_DATA = ("builtins", "collections", "numpy", "pandas", "scipy", "pyarrow", "pathlib", "typing")
_MOST_FUNCTIONS = 300


def names_used(objects: Iterable[object]) -> frozenset[str]:
    """The globals and attributes that calling, indexing or iterating over the objects, or what they hold, may use."""
    names: set[str] = set()
    seen: set[FunctionType] = set()
    pending = list(_functions_under(objects, names))
    while pending and len(seen) < _MOST_FUNCTIONS:
        function, owner = pending.pop()
        if function in seen:
            continue
        seen.add(function)
        own = names_in(function.__code__)
        names |= own
        pending += _methods(owner, own)
        # The globals of a library's function are mostly more library, which would use up the search.
        if is_users_module(function.__module__):
            pending += _functions_under((function.__globals__.get(name) for name in own), names)
    return frozenset(names)


def draws_random_numbers(names: Iterable[str]) -> bool:
    return any(map(_DRAWS.search, names))


def _functions_under(objects: Iterable[object], names: set[str]) -> Iterator[tuple[FunctionType, type]]:
    for _, value in nearby((("", value) for value in objects), depth=4, width=32, most=500):
        if type(value) is FunctionType:
            yield value, object
        elif is_a(value, "functools.partial", "types.MethodType"):
            inner: Any = value
            yield from _functions_under([getattr(inner, "func", None) or inner.__func__], names)
        elif not is_a(value, "torch.Tensor") and class_module(type(value)).partition(".")[0] not in _DATA:
            names.add(class_name(type(value)))
            if instance_dict(value).get("random_state", 0) is None:
                names.add("random")  # a scikit-learn estimator without a seed
            yield from _methods(type(value), _ENTRIES)


def _methods(owner: type, names: Iterable[str]) -> list[tuple[FunctionType, type]]:
    found = (namespace(ancestor).get(name) for ancestor in ancestors(owner) for name in names)
    plain = (method.__func__ if type(method) in (staticmethod, classmethod) else method for method in found if method)
    return [(method, owner) for method in plain if type(method) is FunctionType]
