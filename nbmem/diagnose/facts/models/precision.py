"""Which 16-bit floats the hardware computes in."""

import sys
from contextlib import suppress

_FIRST_WITH_BFLOAT16 = 8  # NVIDIA's compute capability; torch only emulates the type on a T4, P100 or V100
_AMD_WITH_BFLOAT16 = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")


def has_bfloat16(place: str) -> bool:
    """False where it is not known, as on Apple's GPUs."""
    kind, _, index = place.partition(":")
    with suppress(Exception):  # a broken context makes every call raise
        if kind == "cuda" and (torch := sys.modules["torch"]).cuda.is_initialized():
            card = torch.cuda.get_device_properties(int(index))
            if torch.version.hip:
                return bool(card.gcnArchName.startswith(_AMD_WITH_BFLOAT16))
            return bool(card.major >= _FIRST_WITH_BFLOAT16)
    return kind in ("host", "xpu")
