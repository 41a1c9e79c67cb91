"""The one gateway to NVML, which reads NVIDIA cards without creating a CUDA context."""

import os
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from nbmem.errors import log


class Card(NamedTuple):
    uuid: str
    model: str
    handle: Any


class Memory(NamedTuple):
    total: int  # without the driver's own reservation
    used: int


class Nvml:
    """Any reading is None where there is no driver, or the driver will not say."""

    def __init__(self) -> None:
        self._library: Any = None

    @cached_property
    def cards(self) -> tuple[Card, ...]:
        """Every card, followed by every MIG instance."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # an old distribution of the same name warns of itself
                import pynvml
            pynvml.nvmlInit()
        except Exception as absent:
            log.debug("NVML is not available: %s", absent)
            return ()
        self._library = pynvml
        count = self._ask("nvmlDeviceGetCount") or 0
        whole = [handle for index in range(count) if (handle := self._ask("nvmlDeviceGetHandleByIndex", index))]
        instances = [
            self._ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, index)
            for handle in whole
            for index in range(self._ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
        ]
        return tuple(
            Card(_text(self._ask("nvmlDeviceGetUUID", handle)), _text(self._ask("nvmlDeviceGetName", handle)), handle)
            for handle in filter(None, [*whole, *instances])
        )

    def visible_cards(self) -> list[Card]:
        """The cards in CUDA's order, as far as the environment tells it."""
        whole = [card for card in self.cards if not card.uuid.startswith("MIG-")]
        if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
            return whole
        visible = []
        for entry in map(str.strip, setting.split(",")):
            named = [card for card in self.cards if entry and card.uuid.startswith(entry)]
            if not (matches := whole[int(entry) : int(entry) + 1] if entry.isdigit() else named):
                break  # as CUDA does at the first bad entry
            visible.append(matches[0])
        return visible

    def by_uuid(self, uuid: str) -> Card | None:
        """The card with this UUID, which torch gives without the `GPU-` or `MIG-` in front."""
        return next((card for card in self.cards if uuid and card.uuid.endswith(uuid)), None)

    def memory(self, card: Card) -> Memory | None:
        # Only version 2 agrees with nvidia-smi, but it fails under WSL.
        version_2 = getattr(self._library, "nvmlMemory_v2", None)
        info = version_2 and self._ask("nvmlDeviceGetMemoryInfo", card.handle, version=version_2)
        info = info or self._ask("nvmlDeviceGetMemoryInfo", card.handle)
        return Memory(info.used + info.free, info.used) if info and info.total else None

    def processes(self, card: Card) -> dict[int, int | None]:
        """Bytes by process id. In a container the ids may be the host's."""
        running = self._ask("nvmlDeviceGetComputeRunningProcesses", card.handle) or ()
        return {process.pid: process.usedGpuMemory for process in running}

    def close(self) -> None:
        if self._library is not None:
            self._ask("nvmlShutdown")

    def _ask(self, function: str, *arguments: object, **options: object) -> Any:
        with suppress(Exception):
            return getattr(self._library, function)(*arguments, **options)
        return None


def _text(answer: bytes | str | None) -> str:
    return answer.decode() if isinstance(answer, bytes) else answer or ""
