"""torch's autograd graphs, and the tensors that they save for the backward pass."""

import sys
from collections.abc import Iterator
from types import GetSetDescriptorType
from typing import Any

from nbmem.holders.adapters.torch import storage_spans
from nbmem.holders.adapters.torch_internals import packed
from nbmem.holders.contents import Adapter, Content, Link, Role, field
from nbmem.holders.objects import attributes
from nbmem.holders.passive import ancestors, derives, namespace

_SAVED_NAMES: dict[type, tuple[str, ...]] = {}  # only of torch's own classes, so it stays small
_MOST_SKIPPED = 4  # nodes; a long chain would be gone through again from each way into it


def is_graph_node(cls: type) -> bool:
    """Autograd's node classes have no common base."""
    return any(type(namespace(base).get("next_functions")) is GetSetDescriptorType for base in ancestors(cls))


def graph_node_adapter(cls: type) -> Adapter:
    if derives(cls, "torch._C._FunctionBase"):  # the context of a custom function, which has attributes too
        return Adapter(cls, "other", _read_context)
    return Adapter(cls, "other", _read_graph_node, skim=_skim_graph_node)


def _saved_names(cls: type) -> tuple[str, ...]:
    if cls not in _SAVED_NAMES:
        _SAVED_NAMES[cls] = tuple(name for name in namespace(cls) if name.startswith("_raw_saved_"))
    return _SAVED_NAMES[cls]


def _earlier(node: Any) -> list[Any]:
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def _saved(node: object, cls: type) -> Iterator[object]:
    for name in _saved_names(cls):
        try:
            slots = field(cls, name, node)
        except RuntimeError:  # freed by a backward pass
            continue
        for slot in slots if type(slots) is tuple else [slots]:
            if slot is not None:
                yield from packed(slot)
    if "variable" in namespace(cls):
        yield field(cls, "variable", node)


def _read_graph_node(node: object) -> Iterator[Content]:
    yield from (Link(None, held, Role.SAVED) for held in (*_earlier(node), *_saved(node, type(node))))


def _read_context(node: object) -> Iterator[Content]:
    base = sys.modules["torch"]._C._FunctionBase
    earlier = (each for each, _ in field(base, "next_functions", node))
    yield from (Link(None, held, Role.SAVED) for held in (*earlier, *_saved(node, base)))
    yield from attributes(node, Role.SAVED)


def _skim_graph_node(node: Any) -> list[Content]:
    """Graphs are the largest webs that a notebook has, so saved tensors are cut down to their storages."""
    torch = sys.modules["torch"]
    found: list[Content] = [Link(None, _past_bare_nodes(earlier), Role.SAVED) for earlier in _earlier(node)]
    with torch._C.DisableTorchFunction():
        for held in _saved(node, type(node)):
            tensor: Any = held
            if type(held) is torch.Tensor and tensor.layout is torch.strided and _saved_names(type(node)):
                found += storage_spans(tensor.untyped_storage(), Role.SAVED)
            else:
                found.append(Link(None, held, Role.SAVED))
    return found


def _past_bare_nodes(node: Any) -> object:
    """Transposes, views and the like save nothing and lead to one other node."""
    context = sys.modules["torch"]._C._FunctionBase
    for _ in range(_MOST_SKIPPED):
        if derives(type(node), context) or _saved_names(type(node)) or len(earlier := _earlier(node)) != 1:
            break
        node = earlier[0]
    return node


ADAPTERS = (
    # A checkpoint keeps its inputs in these.
    Adapter("torch._C._autograd.SavedTensor", "other", lambda slot: [Link(None, held) for held in packed(slot)]),
)
