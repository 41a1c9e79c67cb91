"""Kernels that several tests share, since starting one and importing torch take seconds."""

from contextlib import closing

import pytest

from tests.kernel import Kernel


def shared_kernel(scope, *first_cells):
    """A fixture, named by the variable that it is assigned to."""

    @pytest.fixture(scope=scope)
    def start(tmp_path_factory):
        with closing(Kernel(tmp_path_factory.mktemp("shared") / "kernel")) as kernel:
            kernel.ok("pass", *first_cells)
            yield kernel

    return start
