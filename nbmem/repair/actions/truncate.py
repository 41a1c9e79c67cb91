"""Cut a container back to the length that it had, in place."""

from collections import deque
from itertools import islice
from typing import Any

from nbmem.errors import Refusal
from nbmem.holders.passive import resolve
from nbmem.repair.context import ActionContext, Undo, is_light


def apply(context: ActionContext, target: str, length: int) -> Undo:
    container = resolve(target, context.shell.namespace)
    if not isinstance(container, list | deque | dict | set) or len(container) < length:
        raise Refusal(f"`{target}` has changed since the failure; run the cell again.")
    added: list[Any] = list(islice(container.items() if isinstance(container, dict) else container, length, None))
    kept = [added] if is_light(added) else []
    _cut(container, length)

    def undo() -> str | None:
        present = resolve(target, context.shell.namespace)
        if not kept or not isinstance(present, list | deque | dict | set):
            return f"What the failed run had added to `{target}` was too large to keep."
        _cut(present, length)
        if isinstance(present, dict):
            for key, value in kept[0]:  # a Counter's `update` would count the pairs
                present[key] = value
        else:
            (present.update if isinstance(present, set) else present.extend)(kept[0])
        return None

    return undo


def _cut(container: list[object] | deque[object] | dict[object, object] | set[object], length: int) -> None:
    remove_last = container.popitem if isinstance(container, dict) else container.pop
    while len(container) > length:
        remove_last()
