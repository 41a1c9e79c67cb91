"""scipy's sparse matrices and arrays, which keep their data in numpy arrays."""

from nbmem.holders.adapters.numpy import array_facts
from nbmem.holders.contents import Adapter, Facts
from nbmem.holders.objects import read_object
from nbmem.holders.passive import instance_dict, is_a


def _facts(matrix: object) -> Facts:
    own = instance_dict(matrix)
    arrays = [array_facts(part) for part in (*own.values(), *own.get("coords", ())) if is_a(part, "numpy.ndarray")]
    # The LIL and DOK formats hold Python objects, and record their dtype beside them.
    flat = "dtype" not in own
    return {
        "shape": tuple(map(int, own["_shape"])),
        "dtype": array_facts(own["data"])["dtype"] if flat else str(own["dtype"]),
        "bytes": sum(array["bytes"] for array in arrays) if flat else None,
        "place": "host",
    }


ADAPTERS = (
    Adapter("scipy.sparse.spmatrix", "sparse", read_object, _facts),
    Adapter("scipy.sparse.sparray", "sparse", read_object, _facts),
)
