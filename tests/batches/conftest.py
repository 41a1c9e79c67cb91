"""Kernels in which every large array is a mapping of its own.

With limits this small, the holes in glibc's heap would otherwise decide what fits. They also keep the trainers'
packages out of the kernels that other tests share.
"""

import pytest

from tests.kernel import OPTIMIZERS, Kernel
from tests.notebook import Notebook


def _kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("batches") / "kernel", env={"MALLOC_MMAP_THRESHOLD_": str(2**20)})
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
    return Notebook(_with_nbmem, nbmem=True)


@pytest.fixture
def plain(_without_nbmem):
    return Notebook(_without_nbmem, nbmem=False)
