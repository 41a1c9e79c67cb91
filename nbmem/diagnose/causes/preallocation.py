"""TensorFlow or JAX took most of the GPU for itself, and another library found none left.

**Evidence.** The pool of one of them is more than half of the card, and the failed request came from elsewhere.

**Fix.** Advice: the setting that makes it take memory only as needed. Neither library ever hands memory back, so the
setting needs a restart.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes

_SETTINGS = {
    "TensorFlow": 'os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"',
    "JAX": 'os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"',
}


def judge(facts: Facts) -> Finding | None:
    device, failure = facts.device, facts.failure
    if device is None or not device.total or facts.is_hopeless:
        return None
    for pool in device.pools:
        # cuDNN allocates outside TensorFlow's pool, so TensorFlow can starve itself.
        starves_another = pool.label.lower() != failure.library or failure.needs
        if pool.label in _SETTINGS and pool.bytes > device.total / 2 and starves_another:
            return Finding(
                "preallocation",
                f"{pool.label} has taken {format_bytes(pool.bytes)} of the {format_bytes(device.total)} on "
                f"{device.name} for its own pool, which nothing else can use.",
                culprits=(pool.label,),
                advice=(
                    Advice(
                        f"Restart the kernel, and run this before importing {pool.label}.",
                        f"import os\n{_SETTINGS[pool.label]}",
                    ),
                ),
                bytes=pool.bytes,
                unneeded=True,
            )
    return None
