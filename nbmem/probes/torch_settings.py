"""The settings of torch's caching allocator."""

import os
import re
import sys
from contextlib import suppress

_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # the first one set wins


def allocator_settings() -> dict[str, str]:
    text = next((os.environ[name] for name in _VARIABLES if name in os.environ), "")
    with suppress(KeyError, AttributeError, RuntimeError):  # only the newest torch tells what was set at run time
        text = sys.modules["torch"]._C._accelerator_getAllocatorSettings() or text
    return dict(re.findall(r"(\w+)\s*:\s*(\[[^\]]*\]|[^,\s]+)", text))
