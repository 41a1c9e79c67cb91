"""Looking at the user's objects without running any of their code, and without importing anything."""

import ast
import sys
from collections import UserDict, deque, namedtuple
from collections.abc import Mapping
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, Final

MISSING: Final[Any] = object()

# A metaclass can override every attribute of its classes, so these are read through `type`'s own descriptors.
_MRO, _NAMESPACE, _MODULE, _NAME, _QUALIFIED_NAME, _FLAGS = (
    vars(type)[name].__get__ for name in ("__mro__", "__dict__", "__module__", "__name__", "__qualname__", "__flags__")
)
_TUPLE_FIELD = type(vars(namedtuple("Example", "field"))["field"])
_PLAIN_KEYS = frozenset(map(id, (str, bytes, int, float, bool, type(None))))


def ancestors(cls: type) -> tuple[type, ...]:
    found: tuple[type, ...] = _MRO(cls)
    return found


def namespace(cls: type) -> Mapping[str, Any]:
    found: Mapping[str, Any] = _NAMESPACE(cls)
    return found


def class_flags(cls: type) -> int:
    return int(_FLAGS(cls))


def class_name(cls: type) -> str:
    return str.__str__(_NAME(cls))


def class_module(cls: type) -> str:
    try:
        module = _MODULE(cls)
    except AttributeError:
        return ""
    return module if type(module) is str else ""


def full_name(cls: type) -> str:
    """`torch.nn.modules.linear.Linear`, `builtins.list`."""
    return f"{class_module(cls)}.{str.__str__(_QUALIFIED_NAME(cls))}".lstrip(".")


def library_class(module: str, name: str) -> Any:
    """A class of a module that is already imported, or None."""
    found = instance_dict(sys.modules.get(module)).get(name)
    return found if issubclass(type(found), type) else None


def derives(cls: type, base: type | str) -> bool:
    """`issubclass` by inheritance alone. The base may be a dotted name, which matches nothing until it is imported."""
    wanted = library_class(*base.rsplit(".", 1)) if isinstance(base, str) else base
    return wanted is not None and type.__subclasscheck__(wanted, cls)


def is_a(obj: object, *bases: type | str) -> bool:
    """`isinstance` by the object's real type: `is_a(x, "torch.Tensor", "numpy.ndarray", list)`."""
    return any(derives(type(obj), base) for base in bases)


def class_attribute(cls: type, name: str) -> Any:
    """What the class or its nearest ancestor stores under the name, unbound, or MISSING."""
    for ancestor in _MRO(cls):
        found = _NAMESPACE(ancestor).get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING


def instance_dict(obj: object) -> dict[Any, Any]:
    """The object's own `__dict__`, which must only be read; an empty dict if it has none that is safe to fetch."""
    for ancestor in _MRO(type(obj)):
        descriptor = _NAMESPACE(ancestor).get("__dict__")
        if type(descriptor) is GetSetDescriptorType or type(descriptor) is MemberDescriptorType:
            found = descriptor.__get__(obj)
            if type(found) is dict:
                return found
            return dict(dict.items(found)) if issubclass(type(found), dict) else {}
    return {}


def attribute(obj: object, name: str) -> Any:
    """`obj.name` if it is stored somewhere, or MISSING if only running code could tell. Methods come unbound."""
    if obj is MISSING:
        return MISSING
    if is_a(obj, type):
        return _stored_on_class(class_attribute(obj, name))  # type: ignore[arg-type]
    on_class = class_attribute(type(obj), name)
    if type(on_class) is MemberDescriptorType or type(on_class) is _TUPLE_FIELD:
        try:
            return on_class.__get__(obj)
        except (AttributeError, TypeError):
            return MISSING
    if class_attribute(type(on_class), "__set__") is not MISSING:
        return MISSING
    own = instance_dict(obj)
    if name in own:
        return own[name]
    if on_class is not MISSING:
        return _stored_on_class(on_class)
    return _delegated(obj, own, name)


def _stored_on_class(found: object) -> Any:
    if type(found) is staticmethod or type(found) is classmethod:
        return found.__func__
    computed = class_attribute(type(found), "__get__") is not MISSING and not is_a(found, "types.FunctionType")
    return MISSING if computed else found


def _delegated(obj: object, own: dict[str, Any], name: str) -> Any:
    """What the well-known kinds of `__getattr__` would answer."""
    if is_a(obj, "torch.nn.Module"):
        for registry in ("_parameters", "_buffers", "_modules"):
            if (found := item(own.get(registry), name)) is not MISSING:
                return found
    if is_a(obj, dict, UserDict) and class_attribute(type(obj), "__getattr__") is not MISSING:
        return item(obj, name)
    return MISSING


def is_plain_key(key: object) -> bool:
    """Whether hashing, comparing and printing the key are all the interpreter's own work."""
    if type(key) is tuple:
        return len(key) <= 8 and all(id(type(part)) in _PLAIN_KEYS for part in key)
    return id(type(key)) in _PLAIN_KEYS


def item(obj: Any, key: Any) -> Any:
    """`obj[key]` as a built-in container stores it, or MISSING. A defaultdict gains no entry."""
    if not is_plain_key(key):
        return MISSING
    if is_a(obj, UserDict):
        obj = instance_dict(obj).get("data")
    elif is_a(obj, "torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ModuleDict"):
        modules = instance_dict(obj).get("_modules")
        obj = list(dict.values(modules)) if type(key) is int and is_a(modules, dict) else modules  # type: ignore[arg-type]
    if is_a(obj, dict):
        return dict.get(obj, key, MISSING)
    for sequence in (list, tuple, deque):
        if type(key) is int and is_a(obj, sequence):
            try:
                return vars(sequence)["__getitem__"](obj, key)
            except IndexError:
                break
    return MISSING


def resolve(expression: str | ast.expr, *scopes: Mapping[str, object]) -> Any:
    """The value of `cfg.sizes["train"]` or `batches[i]`, or MISSING. The first scope that has a name gives it."""
    try:
        node = ast.parse(expression.strip(), mode="eval").body if isinstance(expression, str) else expression
        return _evaluate(node, scopes)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return MISSING


def _evaluate(node: ast.expr, scopes: tuple[Mapping[str, object], ...]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return next((scope[name] for scope in scopes if name in scope), MISSING)
        case ast.UnaryOp(ast.USub(), operand):
            number = _evaluate(operand, scopes)
            return -number if type(number) is int or type(number) is float else MISSING
        case ast.Tuple(elements):
            values = tuple(_evaluate(element, scopes) for element in elements)
            return MISSING if any(value is MISSING for value in values) else values
        case ast.Attribute(owner, name):
            return attribute(_evaluate(owner, scopes), name)
        case ast.Subscript(owner, key):
            return item(_evaluate(owner, scopes), _evaluate(key, scopes))
    return MISSING
