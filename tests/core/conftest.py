"""A kernel without torch, shared by the tests of the core."""

import pytest

from tests.kernel import NUMPY
from tests.notebook import Notebook
from tests.sharing import shared_kernel

_core_kernel = shared_kernel("session")


@pytest.fixture
def notebook(_core_kernel):
    """An empty namespace but for `np`, with nbmem freshly loaded and no limit."""
    notebook = Notebook(_core_kernel, nbmem=True)
    notebook.ok(NUMPY)
    return notebook
