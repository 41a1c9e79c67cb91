"""The settings of torch's caching allocator."""

import os
import re
import sys
from contextlib import suppress

_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")  # the first one set wins


def allocator_settings() -> dict[str, str]:
    """Those in force. torch reads the variable only once, so its present value is the last resort."""
    with suppress(KeyError, AttributeError, RuntimeError):  # only the newest torch has this
        return _parsed(sys.modules["torch"]._C._accelerator_getAllocatorSettings())
    text = next((os.environ[name] for name in _VARIABLES if name in os.environ), "")
    with suppress(KeyError, AttributeError, RuntimeError):
        if (cuda := sys.modules["torch"].cuda).is_initialized():
            snapshot = cuda.memory._snapshot()
            told = snapshot.get("allocator_settings", {})  # the oldest snapshots list only the segments
            expands = told.get("expandable_segments", any(one.get("is_expandable") for one in snapshot["segments"]))
            text = next((told[name] for name in _VARIABLES if name in told), text)
            return _parsed(text) | {"expandable_segments": str(expands)}
    return _parsed(text)


def supports_expandable_segments() -> bool:
    """torch has none on Windows, and under WSL they can make every allocation fail."""
    return sys.platform == "linux" and "microsoft" not in os.uname().release.lower() and not os.path.exists("/dev/dxg")


def _parsed(text: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)\s*:\s*(\[[^\]]*\]|[^,\s]+)", text))
