"""Kernels that the tests of causes share, since importing torch takes seconds."""

import pytest

from tests.kernel import OPTIMIZERS, Kernel
from tests.notebook import Notebook


def _shared_kernel(tmp_path_factory, name):
    kernel = Kernel(tmp_path_factory.mktemp(name) / "kernel")
    kernel.ok(OPTIMIZERS)
    yield kernel
    kernel.close()


@pytest.fixture(scope="session")
def _kernel_for_nbmem(tmp_path_factory):
    yield from _shared_kernel(tmp_path_factory, "with-nbmem")


@pytest.fixture(scope="session")
def _kernel_without_nbmem(tmp_path_factory):
    yield from _shared_kernel(tmp_path_factory, "without-nbmem")


@pytest.fixture
def notebook(_kernel_for_nbmem):
    """An empty namespace, with nbmem freshly loaded and no limit."""
    return Notebook(_kernel_for_nbmem, nbmem=True)


@pytest.fixture
def plain(_kernel_without_nbmem):
    """An empty namespace in a kernel that has never loaded nbmem, for reference results and rewritten notebooks."""
    return Notebook(_kernel_without_nbmem, nbmem=False)
