"""The action that changes a live DataLoader."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nbmem.diagnose.facts.workers.loaders import inner_loader
from nbmem.errors import Refusal
from nbmem.holders.passive import is_a, library_class, resolve
from nbmem.records import Action, Undo
from nbmem.repair.context import ActionContext

_KEPT = (
    "num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context", "generator",
    "prefetch_factor", "persistent_workers", "pin_memory_device", "in_order",
)  # fmt: skip
_WITHOUT_WORKERS = {"prefetch_factor": None, "persistent_workers": False, "multiprocessing_context": None, "timeout": 0}
_BATCHING = ("batch_size", "drop_last", "batch_sampler")


@dataclass(frozen=True)
class RebuildLoader(Action):
    """Give a DataLoader other options. It stays the same object, so every name and container that holds it follows."""

    target: str
    changes: Mapping[str, object]

    @property
    def overwrites(self) -> tuple[str, ...]:
        return (self.target,)

    def apply(self, context: ActionContext) -> Undo:
        loader = inner_loader(resolve(self.target, context.shell.namespace))
        if not is_a(loader, "torch.utils.data.DataLoader"):
            raise Refusal(f"`{self.target}` is no longer a DataLoader; run the cell again.")
        try:
            # torch checks the options and derives the rest, as it will under Run All.
            fresh = vars(
                library_class("torch.utils.data", "DataLoader")(loader.dataset, **_options(loader, self.changes))
            )
        except (TypeError, ValueError) as error:
            raise Refusal(f"`{self.target}` cannot be rebuilt: {error}".splitlines()[0]) from None
        untouched = {"dataset", "sampler", "_iterator", *(() if self.changes.keys() & set(_BATCHING) else _BATCHING)}
        state = {name: value for name, value in fresh.items() if name not in untouched}
        before, reference = {name: vars(loader).get(name) for name in state}, weakref.ref(loader)
        _become(loader, state)

        def undo() -> None:
            if (present := reference()) is not None:
                _become(present, before)

        return undo


def _options(loader: Any, changes: Mapping[str, object]) -> dict[str, object]:
    options = {name: getattr(loader, name) for name in _KEPT if hasattr(loader, name)}
    if loader.batch_size is None and loader.batch_sampler is not None:
        options["batch_sampler"] = loader.batch_sampler
    else:
        options |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
        if not is_a(loader.dataset, "torch.utils.data.IterableDataset"):
            options["sampler"] = loader.sampler
    options |= changes
    return options if options["num_workers"] else options | _WITHOUT_WORKERS


def _become(loader: Any, state: Mapping[str, object]) -> None:
    """Persistent workers have their own copy of the options, so they end; the next epoch starts new ones."""
    if shut_down := getattr(vars(loader).get("_iterator"), "_shutdown_workers", None):
        shut_down()
    vars(loader).update(state, _iterator=None)
