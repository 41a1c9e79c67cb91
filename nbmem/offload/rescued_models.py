"""Keeps what was rescued from failed frames, until the user asks for it."""

import weakref
from collections.abc import Set
from functools import partial
from itertools import count

from nbmem import tracebacks
from nbmem.errors import Refusal
from nbmem.offload.find import BlockSearch
from nbmem.offload.models_in_frames import ModelsInFrames, find_models_in_frames
from nbmem.offload.route import Router
from nbmem.probes.heap import collect_garbage
from nbmem.shell import Shell
from nbmem.units import listed

MOST_RESCUES = 3


class RescuedModels:
    def __init__(self, shell: Shell, router: Router) -> None:
        self._shell, self._router = shell, router
        self._rescues: list[ModelsInFrames] = []

    @property
    def objects(self) -> dict[str, object]:
        return {name: value for rescue in self._rescues for name, value in list(rescue.objects.items())}

    def rescue_from(self, error: BaseException, ignoring: Set[int] = frozenset()) -> list[str]:
        """Rescue from the error's frames all but the objects with these ids. Returns what the user should be told."""
        if (rescue := find_models_in_frames(error, self._shell, ignoring)) is None:
            return []
        notices = self._evict_if_full()
        self._register(rescue)
        tracebacks.clear(error)  # the failed step's graph pins the weights where they are
        collect_garbage()
        names = list(rescue.objects)
        it = "them" if names[1:] else "it"
        try:
            where = f"and moved {self._router.offload(self._search(rescue), names).summary}."
        except Refusal as refusal:
            where = f"in place. {refusal}"
        collect_garbage(empty_device_cache=True)
        kept = f"Only the failed frames held {listed(names)}, so nbmem kept {it} {where}"
        return [f"{kept} Type `%nbmem restore {names[0]}` to get {it} back.", *notices]

    def bind_to_variables(self, name: str) -> tuple[dict[str, str], BlockSearch]:
        """Make variables of an object and those rescued with it. Returns their new names, and what had been moved."""
        rescue = next(rescue for rescue in self._rescues if name in rescue.objects)
        search, renamed = self._search(rescue), {}
        for old in list(rescue.objects):
            value = rescue.objects.pop(old)
            renamed[old] = self._free_name(old)
            self._shell.namespace[renamed[old]] = value
        return renamed, search

    def drop(self, name: str) -> None:
        for rescue in self._rescues:
            rescue.objects.pop(name, None)

    def close(self) -> None:
        self._rescues.clear()

    def _register(self, rescue: ModelsInFrames) -> None:
        found, rescue.objects = rescue.objects, {}
        self._rescues.append(rescue)
        for name, value in found.items():
            rescue.objects[self._free_name(name)] = value
        if rescue.model is not None and (model := rescue.model()) is not None:
            # An optimizer must not keep the weights of a model that the user has let go of.
            rescue.model = weakref.ref(model, partial(_forget_rescue, weakref.ref(rescue)))

    def _evict_if_full(self) -> list[str]:
        """With no place left, give up the least trained: hours of work outlast any number of quick retries."""
        self._rescues = [rescue for rescue in self._rescues if rescue.objects]
        if len(self._rescues) < MOST_RESCUES:
            return []
        self._rescues.remove(least := min(self._rescues, key=lambda rescue: rescue.updates))
        return [f"To make way, it dropped the {listed(list(least.objects))} of an earlier failure."]

    def _search(self, rescue: ModelsInFrames) -> BlockSearch:
        return BlockSearch(self._shell).add_tensors(next(iter(rescue.objects), ""), rescue.own_tensors())

    def _free_name(self, name: str) -> str:
        taken = {*self._shell.namespace, *self.objects}
        return next(free for number in count(1) if (free := f"{name}_{number}" if number > 1 else name) not in taken)


def _forget_rescue(reference: "weakref.ref[ModelsInFrames]", _: object) -> None:
    if (rescue := reference()) is not None:
        rescue.objects.clear()
