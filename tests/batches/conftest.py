"""Kernels of their own, which keep the trainers' packages out of those that other tests share."""

import pytest

from tests.kernel import OPTIMIZERS, Kernel
from tests.notebook import Notebook


def _kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("batches") / "kernel")
    kernel.ok(OPTIMIZERS)
    yield kernel
    kernel.close()


@pytest.fixture(scope="package")
def _with_nbmem(tmp_path_factory):
    yield from _kernel(tmp_path_factory)


@pytest.fixture(scope="module")
def _without_nbmem(tmp_path_factory):
    yield from _kernel(tmp_path_factory)


@pytest.fixture
def notebook(_with_nbmem):
    return Notebook(_with_nbmem, nbmem=True, steady_heap=False)


@pytest.fixture
def plain(_without_nbmem):
    return Notebook(_without_nbmem, nbmem=False, steady_heap=False)
