from tests.causes.arrays import first


def test_a_request_that_is_too_large_by_itself_is_named(notebook):
    found = first(notebook, "unknown", "pass", "volume = np.zeros((800, 800, 800), 'u1')")
    assert found["summary"].startswith(
        "`np.zeros((800, 800, 800), 'u1')` asks for 488 MiB at once, for 800 × 800 × 800"
    )
