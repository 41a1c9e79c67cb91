"""Real failures in libraries that report them with errors of their own."""

from importlib.util import find_spec

import pytest

from tests.kernel import NUMPY
from tests.notebook import Notebook

ROWS = "rows = xgboost.DMatrix(np.ones((2000, 5)), np.zeros(2000), nthread=1)"
PHOTO = """\
import io, PIL.Image
photo = io.BytesIO()
PIL.Image.new("RGB", (4000, 4000)).save(photo, "JPEG", progressive=True)
"""


@pytest.fixture
def with_library(kernel):
    """These libraries start threads and keep pools, so each test has a kernel of its own."""

    def start(library, setup=""):
        if find_spec(library) is None:
            pytest.skip(f"needs {library}")
        notebook = Notebook(kernel, nbmem=True)
        notebook.ok(NUMPY, f"import {library}\n{setup}")
        return notebook

    return start


@pytest.mark.parametrize(
    ("library", "setup", "cell", "requested"),
    [
        ("cv2", "", "cv2.resize(np.ones((9, 9), 'u1'), (10**6, 10**6))", 10**12),
        ("xgboost", ROWS, "xgboost.train({'objective': 'multi:softprob', 'num_class': 200_000}, rows, 1)", None),
        ("pyarrow", "", "pyarrow.allocate_buffer(2**46)", 2**46),
        ("PIL", "import PIL.Image", "PIL.Image.new('RGB', (10**5, 10**5))", None),
    ],
    ids=["opencv", "xgboost", "arrow", "pillow"],
)
def test_a_refused_request_gets_a_card(with_library, library, setup, cell, requested):
    notebook = with_library(library, setup)
    notebook.limit(100)
    incident = notebook.fail(cell)
    assert incident["headline"].startswith("Out of host memory")
    assert (incident["line"], incident["requested"]) == (cell, requested)


def test_a_size_that_makes_polars_panic_gets_a_card(with_library):
    assert with_library("polars").fail("polars.int_range(0, 2**62, eager=True)")["resource"] == "host"


def test_a_decoder_that_blames_the_file_gets_a_card_when_memory_is_short(with_library):
    notebook = with_library("PIL", PHOTO)
    notebook.limit(75)  # room for the pixels, but not for the decoder's coefficients as well
    assert notebook.fail("PIL.Image.open(photo).load()")["headline"].startswith("Probably out of host memory")


@pytest.mark.parametrize(
    ("library", "setup", "cell"),
    [
        ("cv2", "", "cv2.resize(np.ones((9, 9), 'u1'), (0, 0))"),
        ("xgboost", ROWS, "xgboost.train({'objective': 'unheard-of'}, rows, 1)"),
        ("pyarrow", "", "pyarrow.array(['a']).cast('int8')"),
        ("polars", "", "polars.Series(['a']).cast(int)"),
        ("PIL", PHOTO, "PIL.Image.open(io.BytesIO(photo.getvalue()[:999] + b'\\xff\\xd8' * 999)).load()"),
    ],
    ids=["opencv", "xgboost", "arrow", "polars", "pillow"],
)
def test_another_error_of_the_same_library_gets_none(with_library, library, setup, cell):
    notebook = with_library(library, setup)
    assert notebook.run(cell).error
    assert notebook.record("last_incident") is None
