"""Kernels of their own, which keep the trainers' packages out of those that other tests share."""

import pytest

from tests.kernel import OPTIMIZERS
from tests.notebook import Notebook
from tests.sharing import shared_kernel

_with_nbmem = shared_kernel("package", OPTIMIZERS)
_without_nbmem = shared_kernel("module", OPTIMIZERS)


@pytest.fixture
def notebook(_with_nbmem):
    return Notebook(_with_nbmem, nbmem=True, steady_heap=False)


@pytest.fixture
def plain(_without_nbmem):
    return Notebook(_without_nbmem, nbmem=False, steady_heap=False)
