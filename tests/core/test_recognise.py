import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nbmem.diagnose.errors.parse import suspect

TEXTS = json.loads((Path(__file__).parents[1] / "fixtures/error-texts.json").read_text(encoding="utf-8"))
RESOURCES = {"host OOM": "host", "GPU OOM": "gpu", "shared memory": "shared-memory"}
OOM = "np.ones(2**47)"


def recognise(text):
    module, _, name = text["type"].rpartition(".")
    found = suspect(type(name, (Exception,), {"__module__": module or "builtins"})(text["message"]))
    return found and found.failure


def torch_failure(gpu="0", processes=""):
    message = (
        f"CUDA out of memory. Tried to allocate 2.00 GiB. GPU {gpu} has a total capacity of 8.00 GiB of which 1.00 GiB "
        f"is free. {processes}Of the allocated memory 6.00 GiB is allocated by PyTorch, and 0 bytes is reserved by "
        "PyTorch but unallocated."
    )
    return suspect(RuntimeError(message)).failure


def texts(*kinds):
    return [pytest.param(text, id=text["message"][:50]) for text in TEXTS if text["kind"] in kinds]


@pytest.mark.parametrize("text", texts(*RESOURCES))
def test_a_memory_error_is_read(text):
    failure = recognise(text)
    assert (failure.resource, failure.requested, failure.certain) == (RESOURCES[text["kind"]], text["requested"], True)


@pytest.mark.parametrize("text", texts("disguised"))
def test_a_disguised_error_is_suspected_and_an_ambiguous_one_needs_backing(text):
    assert bool(recognise(text).needs) >= text["ambiguous"]


@pytest.mark.parametrize("text", texts("not memory"))
def test_a_look_alike_is_never_taken_on_its_text_alone(text):
    failure = recognise(text)
    assert failure is None or failure.needs


def test_torchs_figures_are_read_from_old_and_new_wordings():
    old, new = (next(text for text in TEXTS if words in text["message"]) for words in ("reserved in total", "capacty"))
    assert recognise(old).stated.cache == pytest.approx(4.1 * 2**30)
    assert [(other.pid, other.bytes) for other in recognise(new).stated.others] == [(4321, 22 * 2**30)]


@pytest.mark.parametrize("who", ["Process 9132", "Including non-PyTorch memory, this process"])
def test_a_process_figure_above_the_cards_total_is_ignored(who):
    stated = torch_failure(processes=f"{who} has 17179869184.00 GiB memory in use. ").stated
    assert stated == torch_failure().stated and stated.total == 8 * 2**30


@pytest.mark.parametrize(("gpu", "place"), [("3", "cuda:3"), ("\x01", "cuda:1"), ("\n", "cuda:10")])
def test_the_device_index_is_read_as_digits_or_as_a_raw_byte(gpu, place):
    assert torch_failure(gpu).place == place


@pytest.mark.parametrize(("provider", "place"), [("CPUExecutionProvider", "host"), ("CUDAExecutionProvider", "cuda:0")])
@pytest.mark.parametrize("made", [True, False])
def test_onnx_runtimes_provider_tells_which_memory_ran_out(provider, place, made):
    def run(self, providers):
        raise RuntimeError("Failed to allocate memory for requested buffer of size 4096")

    with pytest.raises(RuntimeError) as raised:
        run(SimpleNamespace(_providers=[provider]), None) if made else run(SimpleNamespace(), [(provider, {})])
    assert suspect(raised.value).failure.place == place


@pytest.mark.parametrize(("in_use", "place"), [(False, "host"), (True, "cuda:0")])
def test_a_search_for_a_batch_size_ran_out_where_torch_was_working(monkeypatch, in_use, place):
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace(is_initialized=lambda: in_use))
    failure = suspect(RuntimeError("No executable batch size found, reached zero.")).failure
    assert (failure.place, failure.certain) == (place, False)


def test_an_import_error_is_judged_by_its_own_text_only():
    assert suspect(ImportError("libtorch_cpu.so: failed to map segment from shared object")).failure.needs
    in_handler = ImportError("No module named 'fallback'")
    in_handler.__context__ = MemoryError()
    assert suspect(in_handler) is None


@pytest.mark.parametrize(
    "cell",
    [
        f"try:\n    {OOM}\nexcept MemoryError as error:\n    raise ValueError('bad') from error",
        f"try:\n    {OOM}\nexcept MemoryError:\n    raise RuntimeError('bad')",
        f"%%time\nx = 1\n{OOM}",
        f"%%capture\nx = 1\n{OOM}",
        f"%time {OOM}",
        f"%memprofile -q {OOM}",
        f"\n\n!true \\\n  again\n{OOM}".replace("\n\n", " \n\n", 1),
        f"import asyncio\nawait asyncio.sleep(0)\n{OOM}",
        f"open('job.py', 'w').write('import numpy as np\\n{OOM}')\n%run job.py",
        f"from concurrent.futures import ProcessPoolExecutor\ndef job():\n    {OOM}\n"
        "with ProcessPoolExecutor(1, __import__('multiprocessing').get_context('fork')) as pool:\n"
        "    pool.submit(job).result()",
    ],
)
def test_the_failure_and_its_line_are_found_beneath_wrappers(notebook, cell):
    assert "Out of host memory" in notebook.run(cell).text
    incident = notebook.record("last_incident")
    assert incident["line"].endswith(OOM)
    assert incident["requested"] == 2**50


def test_a_group_is_searched(notebook):
    if not notebook.value("hasattr(__builtins__, 'ExceptionGroup')"):
        pytest.skip("needs Python 3.11")
    cell = (
        f"try:\n    {OOM}\nexcept MemoryError as error:\n    kept = error\nraise ExceptionGroup('', [OSError(), kept])"
    )
    assert notebook.fail(cell)["requested"] == 2**50


@pytest.mark.parametrize(
    "cell",
    [
        "1 / 0",
        "compile('-' * 100_000 + '1', 'deep', 'eval')",
        "import pickle\npickle.loads(pickle.dumps(list(range(99)))[:40])",
        "raise BrokenPipeError(32, 'Broken pipe')",
        'raise RuntimeError("can\'t start new thread")',
        f"try:\n    {OOM}\nexcept MemoryError:\n    misspelt()",
        "import os\nfrom concurrent.futures import ProcessPoolExecutor\n"
        "ProcessPoolExecutor(1, __import__('multiprocessing').get_context('fork')).submit(os._exit, 3).result()",
    ],
)
def test_a_look_alike_gets_no_card(notebook, cell):
    reply = notebook.run(cell)
    assert reply.error and "Out of" not in reply.text
    assert notebook.record("last_incident") is None


def test_an_ambiguous_text_counts_when_memory_is_short(notebook):
    notebook.limit(3)
    incident = notebook.fail(
        "import threading\nthreading.stack_size(2**28)\n"
        "try:\n    threading.Thread().start()\nfinally:\n    threading.stack_size(0)"
    )
    assert incident["headline"].startswith("Probably out of host memory")


def test_small_objects_that_leave_no_memory_still_get_a_traceback_and_a_card(notebook):
    notebook.limit(60)
    reply = notebook.run("kept, size = [], 400\nwhile True:\n    kept.append(b'x' * size)")
    assert reply.of_type("error") and "Out of host memory" in reply.text
