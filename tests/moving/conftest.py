import pytest

from tests.kernel import OPTIMIZERS
from tests.notebook import Notebook
from tests.sharing import shared_kernel

_kernel = shared_kernel("package", OPTIMIZERS)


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
