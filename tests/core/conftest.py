"""A kernel without torch, shared by the tests of the core."""

import pytest

from tests.kernel import NUMPY, Kernel
from tests.notebook import Notebook


@pytest.fixture(scope="session")
def _core_kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("core") / "kernel")
    yield kernel
    kernel.close()


@pytest.fixture
def notebook(_core_kernel):
    """An empty namespace but for `np`, with nbmem freshly loaded and no limit."""
    notebook = Notebook(_core_kernel, nbmem=True)
    notebook.ok(NUMPY)
    return notebook
