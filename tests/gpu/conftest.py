from pathlib import Path

import pytest

from tests.notebook import Notebook
from tests.sharing import shared_kernel

RECORDED_GPU = Path(__file__).parents[1] / "recorded_gpu.py"


_replaying_kernel = shared_kernel("session")


@pytest.fixture
def replay(_replaying_kernel):
    """Gives a notebook in which `gpu` is a `RecordedGpu` with these arguments."""

    def start(*arguments):
        notebook = Notebook(_replaying_kernel, nbmem=False)
        double = f"__import__('runpy').run_path({str(RECORDED_GPU)!r})['RecordedGpu']"
        notebook.ok(f"import torch\ngpu = {double}(*{arguments!r})", "%load_ext nbmem")
        return notebook

    return start
