"""Kernels that the tests of causes share, since importing torch takes seconds."""

import pytest

from tests.kernel import OPTIMIZERS
from tests.notebook import Notebook
from tests.sharing import shared_kernel

_kernel_for_nbmem = shared_kernel("session", OPTIMIZERS)
_kernel_without_nbmem = shared_kernel("session", OPTIMIZERS)


@pytest.fixture
def notebook(_kernel_for_nbmem):
    """An empty namespace, with nbmem freshly loaded and no limit."""
    return Notebook(_kernel_for_nbmem, nbmem=True)


@pytest.fixture
def plain(_kernel_without_nbmem):
    """An empty namespace in a kernel that has never loaded nbmem, for reference results and rewritten notebooks."""
    return Notebook(_kernel_without_nbmem, nbmem=False)
