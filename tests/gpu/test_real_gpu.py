"""These wait for a CUDA device."""

import pytest

pytestmark = pytest.mark.gpu

MIB = 2**20
CARD = "import torch\nCARD = torch.cuda.get_device_properties(0).total_memory"


def test_looking_creates_no_context(kernel):
    kernel.ok("import torch", "%nbmem", "%%memprofile\nx = 1", "%nbmem free")
    assert not kernel.value("torch._C._cuda_hasPrimaryContext(0)")


def test_the_peak_is_exact_under_memprofile_and_the_users_counter_is_kept_outside(kernel):
    kernel.ok(CARD, "torch.empty(2**30, dtype=torch.uint8, device='cuda');", "x = 1")
    assert kernel.value("torch.cuda.max_memory_allocated()") == 1024 * MIB
    kernel.ok("%%memprofile\nn = torch.empty(2**28, dtype=torch.uint8, device='cuda').numel()")
    [device] = kernel.record("last_profile")["devices"]
    assert (device["peak"] - device["start"], device["exact"]) == (256 * MIB, True)


def test_the_account_agrees_with_the_driver(kernel):
    kernel.ok(CARD, "net = torch.nn.Linear(4096, 4096, bias=False).cuda()")
    device = kernel.value("__import__('nbmem')._extension.session.commands.account().to_dict()")["devices"][0]
    free, total = kernel.value("torch.cuda.mem_get_info()")
    parts = {part["label"]: part["bytes"] for part in device["parts"]}
    assert parts["weights"] == 64 * MIB
    assert sum(parts.values()) == pytest.approx(total - free, abs=32 * MIB)


def test_a_failed_functions_tensors_are_released_by_the_next_cell(kernel):
    fill = (
        "def fill():\n    held = []\n    for _ in range(11):\n        held += [torch.empty(CARD // 40, device='cuda')]"
    )
    kernel.ok(CARD, fill)
    assert kernel.fail("fill()")["resource"] == "gpu"
    kernel.ok("x = 1")
    assert kernel.value("torch.cuda.memory_allocated()") == 0


def test_expandable_segments_cure_fragmentation(kernel):
    kernel.ok(
        CARD, "def piece(percent):\n    return torch.empty(CARD * percent // 100, dtype=torch.uint8, device='cuda')"
    )
    incident = kernel.fail("""
        def scatter():
            gaps, posts = [], []
            for _ in range(6):
                piece(15)
                gaps.append(piece(8))
                posts.append(piece(5))
            del gaps
            return piece(35).numel()
        size = scatter()
    """)
    assert incident["findings"][0]["cause"] == "fragmentation"
    kernel.ok("%nbmem fix")
    assert kernel.value("size") > 0
