"""Each GPU, from the allocators' view and the driver's together."""

import os
import threading
from contextlib import suppress
from typing import NamedTuple

import psutil

from nbmem.probes import pools, torch_devices
from nbmem.probes.nvml import Card, Memory, Nvml
from nbmem.records import DeviceAccount, Part, Process
from nbmem.units import MIB

_USUAL_CONTEXT = 520 * MIB


class DeviceReading(NamedTuple):
    current: int
    peak: int | None  # only where torch's allocator is the device's one user


class DeviceProbe:
    def __init__(self) -> None:
        self._nvml = Nvml()
        self._driver_started = False
        self._described: dict[str, torch_devices.TorchDevice | None] = {}

    def start_driver(self) -> None:
        """From now on, also see GPU memory that no known allocator holds. Slow once, so it is kept out of loading."""
        self._driver_started = bool(self._nvml.cards)

    def read(self) -> dict[str, DeviceReading]:
        """The devices in use, by name."""
        readings = {torch.name: DeviceReading(torch.allocated, torch.peak) for torch in torch_devices.read()}
        for pool in pools.read():
            others = readings[pool.device].current if pool.device in readings else 0
            readings[pool.device] = DeviceReading(others + pool.in_use, None)
        if self._driver_started and not readings:
            for name, card in self._cards().items():
                if own := self._nvml.processes(card).get(os.getpid()):
                    readings[name] = DeviceReading(own, None)
        return readings

    def ceiling(self, name: str, current: int) -> int | None:
        """The most that a device's `current` reading could reach."""
        account = self._account(name, self._cards().get(name), with_processes=False)
        return None if account.free is None else current + account.cache + account.free

    def accounts(self) -> tuple[DeviceAccount, ...]:
        """Every device that the user's code can see, in use or not."""
        self.start_driver()
        cards = self._cards()
        names = sorted({*cards, *self.read()}, key=lambda name: (len(name), name))
        return tuple(self._account(name, cards.get(name), with_processes=True) for name in names)

    def close(self) -> None:
        self._nvml.close()

    def _cards(self) -> dict[str, Card]:
        if not self._nvml.cards:
            return {}
        cards = {f"cuda:{index}": card for index, card in enumerate(self._nvml.visible_cards())}
        # CUDA numbers the cards by speed and NVML by bus, so the UUID decides wherever torch knows it.
        for name in torch_devices.cuda_names():
            if card := self._nvml.by_uuid(torch_devices.uuid(name)):
                cards[name] = card
        return cards

    def _describe(self, name: str) -> torch_devices.TorchDevice | None:
        # From the sampler's thread, a call into the CUDA runtime would break a graph that the cell is capturing.
        if threading.current_thread() is threading.main_thread():
            self._described[name] = torch_devices.describe(name)
        return self._described.get(name)

    def _account(self, name: str, card: Card | None, *, with_processes: bool) -> DeviceAccount:
        torch = next((reading for reading in torch_devices.read() if reading.name == name), None)
        described = self._describe(name) if torch else None
        own_pools = [pool for pool in pools.read() if pool.device == name]
        unified = bool(described and described.unified)
        memory = _machine_memory() if unified else self._nvml.memory(card) if card else None
        processes = self._nvml.processes(card) if card and with_processes else {}
        own = processes.pop(os.getpid(), None)
        reserved = torch.reserved if torch else None
        return DeviceAccount(
            name=name,
            model=card.model if card else described.model if described else "",
            total=memory.total if memory else described.total if described else None,
            used=memory.used if memory else reserved,
            own=0 if own is None and memory and not torch and not own_pools and _pids_are_ours(processes) else own,
            allocated=torch.allocated if torch else None,
            reserved=reserved,
            cap=described.cap if described else None,
            others=tuple(_describe_process(pid, size) for pid, size in processes.items()),
            pools=_pool_parts(own_pools, (own or 0) - (reserved or 0)),
            split=torch.split if torch else 0,
            unified=unified,
        )


def _machine_memory() -> Memory:
    memory = psutil.virtual_memory()
    return Memory(memory.total, memory.total - memory.available)


def _pool_parts(own_pools: list[pools.DevicePool], outside_torch: int) -> tuple[Part, ...]:
    """TensorFlow does not tell what it has taken, so it is charged with all that nothing else explains."""
    unexplained = outside_torch - sum(pool.reserved or 0 for pool in own_pools) - _USUAL_CONTEXT
    return tuple(Part(pool.library, pool.reserved or max(pool.in_use, unexplained)) for pool in own_pools)


def _pids_are_ours(processes: dict[int, int | None]) -> bool:
    """In a container the driver may give the host's process ids, and any of them could be this process."""
    return all(map(psutil.pid_exists, processes))


def _describe_process(pid: int, size: int | None) -> Process:
    user = command = notebook = None
    with suppress(psutil.Error, OSError, KeyError):
        process = psutil.Process(pid)
        command = " ".join(process.cmdline())[:200] or process.name()
        user = process.username()
        notebook = process.environ().get("JPY_SESSION_NAME")
    return Process(pid, size, user, command, notebook)
