"""Switch torch's allocator to expandable segments, in the running process."""

import sys

from nbmem.errors import Refusal
from nbmem.probes.heap import collect_garbage
from nbmem.probes.torch_settings import allocator_settings
from nbmem.repair.context import ActionContext, Undo


def apply(context: ActionContext) -> Undo:
    # Each call resets the options that it leaves out, so the present ones are passed again.
    before = {"expandable_segments": "False", **allocator_settings()}
    collect_garbage(empty_device_cache=True)
    _set({**before, "expandable_segments": "True"})
    return lambda: _set(before)


def _set(settings: dict[str, str]) -> None:
    torch = sys.modules["torch"]
    try:
        setter = (
            getattr(torch._C, "_accelerator_setAllocatorSettings", None) or torch.cuda.memory._set_allocator_settings
        )
        setter(",".join(f"{name}:{value}" for name, value in settings.items()))
    except (AttributeError, RuntimeError, ValueError) as problem:
        raise Refusal(
            f"This build of torch cannot change its allocator at run time: {problem}".splitlines()[0]
        ) from None
