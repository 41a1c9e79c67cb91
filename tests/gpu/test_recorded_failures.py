"""Failures recorded on an H100, replayed through a real kernel."""

import pytest

GIB = 2**30
FAIL = "raise gpu.error()"


def causes(incident):
    return [finding["cause"] for finding in incident["findings"]]


@pytest.mark.parametrize(
    ("recording", "requested", "headline"),
    [
        ("own_tensors_fill_card", GIB, "Out of GPU memory on cuda:0: asked for 1.0 GiB, with 676 MiB free of 79.2 GiB"),
        ("memory_fraction_cap", GIB, "asked for 1.0 GiB, with 983 MiB free of 4.0 GiB"),
        ("absurd", None, "more than any machine has"),
        ("cublas_on_a_full_card", None, "Probably out of GPU memory on cuda:0"),
        ("cudnn_on_a_full_card", None, "Probably out of GPU memory on cuda:0"),
        ("context_creation_on_full_card", None, "Out of GPU memory on cuda:0"),
        ("jax", int(149.01 * GIB), "asked for 149 GiB"),
    ],
)
def test_the_card_states_the_request(replay, recording, requested, headline):
    incident = replay(recording).fail(FAIL)
    assert (incident["kind"], incident["resource"], incident["requested"]) == ("error", "gpu", requested)
    assert headline in incident["headline"]


@pytest.mark.parametrize(
    "recording", ["own_tensors_fill_card", "broadcast", "memory_fraction_cap", "cublas_on_a_full_card"]
)
def test_emptying_the_cache_or_expandable_segments_are_not_offered_on_torchs_say_so(replay, recording):
    assert not {"allocator-cache", "fragmentation", "other-process"} & set(causes(replay(recording).fail(FAIL)))


def test_a_cublas_error_on_a_card_with_room_gets_no_card(replay):
    notebook = replay("broadcast")
    reply = notebook.run("raise RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`')")
    assert reply.error and "%nbmem" not in reply.text
    assert notebook.record("last_incident") is None


def test_a_device_side_assert_gets_no_card_and_its_broken_context_fails_no_cell(replay):
    notebook = replay("device_side_assert")
    assert notebook.run("gpu.context_is_broken = True\n" + FAIL).error
    assert notebook.record("last_incident") is None
    assert notebook.ok("%%memprofile -q\nx = 1").text == ""
    assert "Freed" in notebook.ok("%nbmem free").text


@pytest.mark.parametrize(
    ("earlier", "cell", "edited"),
    [
        ("", "got = gpu.request(2**32)", "torch.cuda.empty_cache()\ngot = gpu.request(2**32)"),
        ("def grid():\n\treturn gpu.request(2**32)", "got = grid()", "\ttorch.cuda.empty_cache()\n\treturn"),
        ("", "n = 2**32; got = gpu.request(n)", "n = 2**32; got = gpu.request(n)"),
    ],
)
def test_a_cache_that_starves_cupy_is_emptied(replay, earlier, cell, edited):
    notebook = replay("cupy_while_torch_cache_holds_card")
    notebook.ok(earlier or "pass")
    finding = notebook.finding(cell)
    assert (finding["cause"], finding["fixes"][0]["effect"]) == ("allocator-cache", "same-results")
    assert "78.7 GiB" in finding["summary"]
    assert "Finished" in notebook.fix().text
    assert notebook.value("got") == 2**32
    assert edited in "\n".join(notebook.sources)


@pytest.mark.parametrize("cell", [FAIL, "def encode():\n    raise gpu.error()\nencode()", "%%time\n" + FAIL])
def test_fragmentation_leads_when_the_cache_had_the_room(replay, cell):
    incident = replay("fragmentation").fail(cell)
    assert causes(incident)[:2] == ["fragmentation", "other-process"]
    assert "2.1 GiB reserved" in incident["findings"][0]["summary"]


def test_a_fix_resumes_with_an_empty_cache_and_the_gpus_generator_as_it_was(replay):
    notebook = replay("fragmentation")
    notebook.ok("torch.cuda.default_generators = (torch.Generator().manual_seed(1),)\ngpu.cards[0].reserved += 2**20")
    notebook.fail(f"""
        for _ in range(1):
            drawn = torch.rand(1, generator=torch.cuda.default_generators[0])
            if gpu.cards[0].reserved > gpu.cards[0].allocated + gpu.cards[0].split:
                {FAIL}
    """)
    first = notebook.value("drawn.item()")
    notebook.fix()
    assert notebook.value("drawn.item()") == first
    notebook.ok("%nbmem undo")


def test_expandable_segments_are_turned_on_beside_the_users_settings_and_off_by_undo(replay):
    notebook, settings = replay("fragmentation"), "torch._C._accelerator_getAllocatorSettings()"
    notebook.ok("torch._C._accelerator_setAllocatorSettings('max_split_size_mb:64')")
    notebook.fail(f"if 'expandable_segments:True' not in {settings}:\n    {FAIL}")
    assert "PYTORCH_CUDA_ALLOC_CONF" in notebook.fix().text
    assert "max_split_size_mb:64" in notebook.value(settings)
    notebook.ok("%nbmem undo")
    assert "expandable_segments:False" in notebook.value(settings)


def test_another_process_is_named_with_a_gpu_that_is_free(replay):
    finding = replay("other_process_holds_card", 1).finding(FAIL)
    assert (finding["cause"], finding["culprits"], finding["fixes"]) == ("other-process", ["pid 666"], [])
    assert "77.7 GiB of the 79.2 GiB" in finding["summary"]
    assert finding["advice"][0] == {
        "text": "Use cuda:1, which has 79.2 GiB free.",
        "code": 'device = torch.device("cuda:1")',
    }


def test_another_kernel_is_named_by_its_notebook(replay, start_kernel):
    other, notebook = start_kernel(), replay("other_process_holds_card")
    notebook.ok(f"gpu.cards[0].others = {{{other.pid}: gpu.cards[0].others[666]}}")
    summary = notebook.finding(FAIL)["summary"]
    assert f"Process {other.pid} (user " in summary and str(other.folder / "notebook.ipynb") in summary


@pytest.mark.parametrize("trouble", ["gpu.own_pid = 4_000_000", "gpu.nvml_fails = True"])
def test_torchs_message_stands_in_where_the_driver_does_not_know_this_process(replay, trouble):
    notebook = replay("other_process_holds_card")
    notebook.ok(trouble)
    finding = notebook.finding(FAIL)
    assert (finding["cause"], finding["culprits"]) == ("other-process", ["pid 666"])


JAX_POOL = """
    import sys, types
    stats = __import__("json").load(open({path!r}))["jax_memory_stats"]
    device = types.SimpleNamespace(memory_stats=lambda: stats, local_hardware_id=0)
    backend = types.SimpleNamespace(platform="gpu", local_devices=lambda: [device])
    sys.modules["jax"] = sys.modules["jax._src.xla_bridge"] = types.SimpleNamespace(_backends={{"cuda": backend}})
    gpu.cards[0].outside_torch += stats["pool_bytes"]
"""


@pytest.mark.parametrize(
    ("error", "blamed"),
    [
        ("torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 24.00 GiB.')", True),
        ("RuntimeError('CUDA error: out of memory')", True),
        ("RuntimeError('CUDA_ERROR_OUT_OF_MEMORY')", True),
        ("RuntimeError('RESOURCE_EXHAUSTED: Out of memory while trying to allocate 70.00GiB.')", False),
    ],
)
def test_jaxs_pool_is_blamed_for_other_libraries_failures_only(replay, request, error, blamed):
    notebook = replay("broadcast")
    notebook.ok(JAX_POOL.format(path=str(request.config.rootpath / "tests/fixtures/gpu-recordings.json")))
    finding = notebook.finding(f"raise {error}")
    notebook.ok("del sys.modules['jax'], sys.modules['jax._src.xla_bridge']")
    assert (finding["cause"] == "preallocation") == blamed
    assert ("XLA_PYTHON_CLIENT_PREALLOCATE" in str(finding["advice"])) == blamed
