import pytest

from tests.guard.support import PRELUDE, allow
from tests.kernel import STEADY_HEAP
from tests.sharing import shared_kernel

_shared_kernel = shared_kernel("package", "%load_ext nbmem")


@pytest.fixture
def tight(_shared_kernel):
    """A kernel that is shared between tests, with an empty namespace and 250 MiB to spare."""
    kernel = _shared_kernel
    kernel.ok("%config NbMem.host_limit = None\n%config NbMem.guard = True", STEADY_HEAP, "%reset -f", PRELUDE)
    allow(kernel, 250)
    return kernel
