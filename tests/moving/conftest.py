import pytest

from tests.kernel import OPTIMIZERS, Kernel
from tests.notebook import Notebook


@pytest.fixture(scope="package")
def _kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("moving") / "kernel")
    kernel.ok(OPTIMIZERS)
    yield kernel
    kernel.close()


@pytest.fixture
def notebook(_kernel, request):
    """An empty namespace with nbmem, torch, numpy and the helpers of `inside.py`."""
    notebook = Notebook(_kernel, nbmem=True)
    notebook.ok(
        f"import sys; sys.path.append({str(request.config.rootpath)!r})\n"
        "import torch, numpy as np; from torch import nn\n"
        "from tests.moving.inside import *\n"
        "hide_libraries_from_the_collector()"
    )
    return notebook
