"""torch's cache holds memory that another library on the same GPU needs.

**Evidence.** The request did not come from torch's allocator, which empties its cache by itself before it fails, but
from CuPy, JAX, TensorFlow, cuBLAS or cuDNN; and the cache that torch could hand back covers what was missing.

**Fix.** `torch.cuda.empty_cache()`, written in before the failing statement.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Finding
from nbmem.units import MIB, format_bytes

_WORKSPACE = 128 * MIB  # about what cuBLAS, cuDNN or a new context asks for, without saying so


def judge(facts: Facts) -> Finding | None:
    device = facts.device
    if device is None or (facts.failure.library == "torch" and facts.requested) or facts.is_hopeless:
        return None
    if (unused := device.cache - device.split) < max(facts.shortfall, _WORKSPACE):
        return None
    return Finding(
        "allocator-cache",
        f"torch's cache has reserved {format_bytes(unused)} of {device.name} that no tensor uses, "
        "and no other library can have it until the cache is emptied.",
        culprits=("torch's cache",),
        bytes=unused,
        unneeded=True,
    )
