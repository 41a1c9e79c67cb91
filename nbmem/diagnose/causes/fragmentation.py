"""torch has enough memory reserved, but in pieces that are each too small.

**Evidence.** By torch's own figures at the failure, the memory that it had reserved and could not use was at least as
large as the request. (Its message suggests expandable segments whatever the cause, so that alone counts for nothing.)

**Fix.** Release the failed run's tensors, empty the cache and turn on expandable segments, with no restart. Tensors
that are still alive stay where they are, so if variables hold nearly all of them the setting needs a restart instead.
Windows and WSL cannot use expandable segments, so there the card advises `max_split_size_mb`.
"""

from nbmem.diagnose.facts.record import Facts
from nbmem.records import Advice, Finding
from nbmem.units import format_bytes

_SET = 'import os\nos.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{}"  # before torch first uses the GPU'
SETTING = _SET.format("expandable_segments:True")
_EXPAND = Advice("Restart the kernel with expandable segments on.", SETTING)
_KEEP_WHOLE = Advice("Restart the kernel, and have torch keep big blocks whole.", _SET.format("max_split_size_mb:128"))


def judge(facts: Facts) -> Finding | None:
    gaps, device = facts.cache_gaps, facts.failure.stated or facts.device
    if not gaps or device is None:
        return None
    amount = format_bytes(gaps) if facts.failure.stated else f"at least {format_bytes(gaps)}"
    return Finding(
        "fragmentation",
        f"torch has {amount} reserved and unused, more than the {format_bytes(facts.requested)} it "
        "needed, but in gaps between live tensors that are each too small.",
        advice=(_EXPAND if facts.can_expand_segments else _KEEP_WHOLE,),
        culprits=(facts.function,) if facts.function else (),
        bytes=gaps,
        # Any full cache has some slack. That is not why the card is full, if the work itself had taken far more.
        unneeded=2 * gaps >= max(facts.taken, facts.rise) and 5 * gaps >= (device.reserved or 0),
    )
