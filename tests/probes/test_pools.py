import sys
from types import SimpleNamespace

from nbmem.probes import pools


class CupyPool:
    """As CuPy's own, it starts CUDA at the first question."""

    __slots__ = ("devices",)

    def __init__(self):
        self.devices = None

    def total_bytes(self):
        self.devices = ("pool of device 0",)
        return 4096

    def used_bytes(self):
        return 512


def test_cupys_pool_is_read_only_once_it_has_started_cuda_itself(monkeypatch):
    pool, cuda = CupyPool(), SimpleNamespace(runtime=SimpleNamespace(getDevice=lambda: 0))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(get_default_memory_pool=lambda: pool, cuda=cuda))
    assert (pools.read(), pool.devices) == ([], None)
    pool.total_bytes()
    assert pools.read() == [pools.DevicePool("CuPy", "cuda:0", 512, 4096)]
