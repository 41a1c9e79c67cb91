"""torch's cache holds memory that another library on the same GPU needs.

**Evidence.** The request did not come from torch's allocator, which empties its cache by itself before it fails, but
from CuPy, JAX, TensorFlow, cuBLAS or cuDNN; and the cache that torch could hand back covers what was missing.

**Fix.** `torch.cuda.empty_cache()`, written in before the failing statement.
"""

from contextlib import suppress

from nbmem.diagnose.evidence import Evidence
from nbmem.records import Action, Finding, Fix, Strength
from nbmem.source.editing import Editor, UnsafeEdit
from nbmem.units import MIB, format_bytes

_WORKSPACE = 128 * MIB  # about what cuBLAS, cuDNN or a new context asks for, without saying so


def judge(evidence: Evidence) -> Finding | None:
    failure, device = evidence.failure, evidence.device
    from_torchs_allocator = failure.library == "torch" and failure.requested is not None
    if device is None or from_torchs_allocator or failure.form == "absurd":
        return None
    unused = device.cache - device.split
    if unused < max(evidence.shortfall or 0, _WORKSPACE):
        return None
    return Finding(
        "allocator-cache",
        f"torch's cache has reserved {format_bytes(unused)} of {device.name} that no tensor uses, "
        "and no other library can have it until the cache is emptied.",
        culprits=("torch's cache",),
        fixes=(_empty_cache(evidence, unused),),
        strength=Strength.CERTAIN if failure.requested else Strength.LIKELY,
        bytes=unused,
    )


def _empty_cache(evidence: Evidence, unused: int) -> Fix:
    title = "Empty torch's cache first"
    function, needed_import = evidence.spell(f"torch.{evidence.place.partition(':')[0]}.empty_cache")
    for frame in reversed(evidence.user_frames):
        if (parsed := frame.parsed) and (statement := frame.statement):
            with suppress(UnsafeEdit):
                edit = Editor(parsed).insert_before(statement, f"{function}()").add_import(needed_import).edit()
                return Fix(title, "same-results", frees=unused, edits=(edit,))
    action = Action("empty_cache", "Empty torch's cache")
    return Fix(title, "same-results", frees=unused, actions=(action,), lasting_code=f"{function}()")
