import os
import sys
from types import SimpleNamespace

import pytest

from nbmem.probes.torch_settings import allocator_settings, supports_expandable_segments

LATE, EARLY = "expandable_segments:True", "max_split_size_mb:64"


def older_torch(snapshot):
    cuda = SimpleNamespace(is_initialized=lambda: True, memory=SimpleNamespace(_snapshot=lambda: snapshot))
    return SimpleNamespace(_C=None, cuda=cuda)


def told(text, expands):
    return {"segments": [], "allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": text, "expandable_segments": expands}}


@pytest.mark.parametrize(
    ("torch", "expected"),
    [
        (SimpleNamespace(_C=SimpleNamespace(_accelerator_getAllocatorSettings=lambda: "")), {}),
        (older_torch(told(EARLY, False)), {"max_split_size_mb": "64", "expandable_segments": "False"}),
        (older_torch(told("", True)), {"expandable_segments": "True"}),
        (older_torch({"segments": [{"is_expandable": False}]}), {"expandable_segments": "False"}),
        (older_torch({"segments": [{"is_expandable": True}]}), {"expandable_segments": "True"}),
    ],
)
def test_torch_is_believed_over_a_variable_that_it_may_not_have_read(monkeypatch, torch, expected):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", LATE)
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert allocator_settings() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(
    ("release", "paths", "supported"),
    [
        ("6.8.0-45-generic", (), True),
        ("5.15.167.4-microsoft-standard-WSL2", (), False),
        ("6.6.0", ("/dev/dxg",), False),
    ],
)
def test_wsl_is_known_by_its_kernel_or_its_gpu_device(monkeypatch, release, paths, supported):
    with monkeypatch.context() as patch:
        patch.setattr(os, "uname", lambda: SimpleNamespace(release=release))
        patch.setattr(os.path, "exists", paths.__contains__)
        assert supports_expandable_segments() == supported
