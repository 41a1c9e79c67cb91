from tests.causes.arrays import causes, first

CAUSE = "wide-columns"
SORT = "ordered = table.sort_values('price')"


def test_numbers_that_a_narrow_type_holds(notebook, plain):
    setup = "table = pd.DataFrame({name: rng.integers(100, size=2_000_000) for name in ('price', *'abcdefg')})"
    found = first(notebook, CAUSE, setup, SORT, 60)
    assert found["summary"].startswith("`table` takes 122 MiB, and would take about 31 MiB")
    plain.ok(*notebook.sources[:2], "before = table", found["advice"][0]["code"])
    assert plain.value("bool((table == before).all(axis=None)) and int(table.memory_usage().sum()) < 32 * 2**20")


def test_repeated_texts(notebook):
    setup = """
        towns = np.array([f"the town with the rather long name and the number {n}" for n in range(40)], object)
        table = pd.DataFrame({"town": towns[rng.integers(40, size=2_000_000)], "price": rng.random(2_000_000)})
    """
    notebook.ok("import numpy as np, pandas as pd\nrng = np.random.default_rng(0)", setup)
    notebook.guard(30)
    found = notebook.finding(SORT)
    assert (found["cause"], found["culprits"]) == (CAUSE, ["table", "town"])
    assert "{'town': 'category'}" in found["advice"][0]["code"]


def test_one_large_number_keeps_its_column_wide(notebook):
    setup = "table = pd.DataFrame({name: rng.integers(100, size=2_000_000) for name in ('price', *'abcdefg')})"
    found = first(notebook, CAUSE, setup + "\ntable.loc[7, 'a'] = 10**12", SORT, 60)
    assert "'a'" not in found["advice"][0]["code"] and "overflow" in found["advice"][0]["text"]


def test_columns_that_need_their_width(notebook):
    setup = "table = pd.DataFrame({name: rng.integers(2**62, size=2_000_000) for name in ('price', *'abcdefg')})"
    assert CAUSE not in causes(notebook, setup, SORT, 60)
