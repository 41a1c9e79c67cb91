"""Cut a container back to the length that it had, in place."""

from collections import deque
from itertools import islice

from nbmem.errors import Refusal
from nbmem.holders.passive import resolve
from nbmem.repair.workbench import Undo, Workbench, is_light


def apply(bench: Workbench, target: str, length: int) -> Undo:
    container = resolve(target, bench.shell.namespace)
    if not isinstance(container, list | deque | dict | set) or (length and isinstance(container, dict | set)):
        raise Refusal(f"`{target}` has changed since the failure; run the cell again.")
    added = container.copy() if isinstance(container, dict | set) else list(islice(container, length, None))
    kept = [added] if is_light(added) else []
    _cut(container, length)

    def undo() -> str | None:
        present = resolve(target, bench.shell.namespace)
        if not kept or not isinstance(present, list | deque | dict | set):
            return f"What the failed run had added to `{target}` was too large to keep."
        _cut(present, length)
        refill = present.update if isinstance(present, dict | set) else present.extend
        refill(kept[0])
        return None

    return undo


def _cut(container: list[object] | deque[object] | dict[object, object] | set[object], length: int) -> None:
    if isinstance(container, dict | set):
        container.clear()
        return
    while len(container) > length:
        container.pop()
