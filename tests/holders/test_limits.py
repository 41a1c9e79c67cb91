"""Huge, deep, changing and hostile objects."""

import collections
import itertools
import random
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from nbmem.holders.catalog import describe
from nbmem.holders.graph import Root
from nbmem.holders.inventory import leaves
from nbmem.holders.passive import MISSING, is_a, resolve
from nbmem.holders.scanning import scan
from tests.holders.helpers import MIB, about, row, scanned, total

MANY = 100_000


class Record:
    def __init__(self, payload):
        self.payload = payload


def pooled():
    pool = [np.zeros(1000) for _ in range(2000)]
    return [{"x": pool[index % 2000]} for index in range(MANY // 2)]


def linked():
    records = [Record(np.zeros(200)) for _ in range(3000)]
    for earlier, later in itertools.pairwise(records):
        later.previous = earlier
    return records


SHAPES = {
    "strings": lambda: [str(index) for index in range(MANY)],
    "dict": lambda: {str(index): float(index) for index in range(MANY // 2)},
    "records": lambda: [{"x": index, "y": str(index)} for index in range(MANY // 4)],
    "grid": lambda: [[float(column) for column in range(300)] for _ in range(300)],
    "samples within samples": lambda: [[np.zeros(100) for _ in range(70)] for _ in range(300)],
    "one array": lambda: [np.zeros(MIB)] * MANY,
    "one row": lambda: [[np.zeros(MIB)] * 200] * 150,
    "one long row": lambda: [[np.zeros(MIB)] * 20_000] * 15_000,
    "views": lambda: list(np.zeros((MANY // 4, 100))),
    "pool": pooled,
    "repeats": lambda: [np.zeros(1000) for _ in range(2000)] * 50,
    "linked": linked,
}


@pytest.mark.parametrize("make", SHAPES.values(), ids=SHAPES)
def test_estimates_agree_with_the_allocator(make):
    tracemalloc.start()
    try:
        data = make()
        allocated, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total(scanned(data=data)) == about(allocated, within=0.15)


def test_only_sampled_rows_are_estimates():
    found = scanned(many=[np.zeros(10) for _ in range(20_000)], few=[np.zeros(100) for _ in range(500)])
    assert (row(found, "many").estimated, row(found, "few").estimated) == (True, False)


@pytest.mark.parametrize("small", [str, float, lambda _: np.zeros(1), lambda index: index if index % 2 else None])
def test_one_large_array_among_many_small_items_is_found(small):
    items = [small(index) for index in range(MANY)]
    before = total(scanned(items=items))
    items[MANY // 3] = np.zeros(256 * MIB, "u1")
    (found,) = scanned(items=items)
    assert (found.bytes - before, found.names) == (about(256 * MIB), (f"items[{MANY // 3}]",))


def test_sampled_containers_that_share_their_items():
    data = [np.zeros(1000) for _ in range(10_000)]
    shuffled = random.Random(0).sample(data, len(data))
    found = scanned(data=data, train=shuffled[:8000], test=shuffled[8000:], one=shuffled[0])
    assert row(found, "data", "train").part("arrays") == about(8000 * 8000, within=0.1)
    assert row(found, "data", "test").part("arrays") == about(2000 * 8000, within=0.1)
    assert row(found, "data", "train", "one").part("arrays") == 8000


def test_many_tensors_on_a_few_storages():
    rows = [each for _ in range(100) for each in torch.zeros(200, 500)]
    assert scanned(rows=rows).part("other tensors") == about(100 * 200 * 500 * 4, within=0.15)


def test_deep_nesting_stops_at_a_stated_limit():
    deep = bottom = [np.zeros(3)]
    for _ in range(100_000):
        deep = [deep]
    found = scanned(deep=deep, later=[[np.zeros(MIB)]])
    assert (row(found, "later").bytes, row(found, "deep").estimated) == (about(8 * MIB), True)
    assert found.notes == ("The scan stopped at its limit of 40,000 objects; `deep` may hold more than is shown.",)
    assert [leaf is bottom[0] for _, leaf in leaves(deep, "deep", seconds=60)] == [True]


SHORT_OF_MEMORY = """
import functools, resource, sys
from nbmem.holders.graph import Root
from nbmem.holders.scanning import scan
deep = functools.reduce(lambda inner, _: [inner], range(100_000), [])
roots = [Root("deep", deep, "variable"), Root("data", {"a": bytes(2**24)}, "variable")]
used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData:")) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + int(sys.argv[1]) * 2**20, resource.RLIM_INFINITY))
found = scan(roots, seconds=30)
print(found[0].names[0], *found.notes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
@pytest.mark.parametrize(("headroom", "limit"), [("15", "40,000"), ("3", "4,000")])
def test_works_with_little_memory_left(headroom, limit):
    result = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, headroom], capture_output=True, text=True)
    assert result.stdout.startswith(f"data['a'] The scan stopped at its limit of {limit} objects"), result.stderr


@pytest.mark.parametrize("small", [1.5, 7, True, "a", b"a", None])
def test_a_short_run_of_atoms_hides_no_array(small):
    assert total(scanned(items=[*[small] * 50, np.zeros(MIB), *[small] * 9])) == about(8 * MIB)


def test_with_no_time_every_root_still_gets_a_turn():
    web = [[[Record(index) for index in range(20)] for _ in range(20)] for _ in range(20)]
    found = scan([Root("web", web, "variable"), Root("last", {"a": [np.zeros(MIB)]}, "variable")], seconds=0)
    assert found[0].names == ("last['a'][0]",)
    assert "limit of 0 s; `web`" in found.notes[0]


def test_containers_that_another_thread_changes():
    busy = {"dict": dict.fromkeys(range(20_000)), "set": set(range(20_000)), "deque": collections.deque(range(20_000))}
    stop, interval = threading.Event(), sys.getswitchinterval()

    def churn():
        while not stop.is_set():
            busy["dict"][object()] = 1
            busy["set"].add(object())
            busy["deque"].rotate()
            stop.wait(0.0001)

    thread = threading.Thread(target=churn)
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        sizes = [row(scanned(busy=busy, data=np.zeros(MIB)), "data").bytes for _ in range(5)]
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert sizes == [about(8 * MIB)] * 5


@pytest.mark.parametrize("base", [object, list, tuple, dict, set, str, bytes, int, np.ndarray, torch.nn.Module])
@pytest.mark.parametrize("copies", [1, 5000])
def test_runs_none_of_the_users_code(base, copies):
    calls = []

    def spy(name):
        def method(*arguments):
            calls.append(name)
            raise AssertionError(name)

        return method

    specials = "getattribute getattr len iter getitem contains hash eq bool repr str sizeof dir instancecheck"
    methods = {f"__{name}__": spy(name) for name in specials.split()}
    properties = {name: property(spy(name)) for name in ("__class__", "shape", "base", "nbytes", "items", "lazy")}
    meta = type("Meta", (type,), {})
    cls = meta("Hostile", (base,), methods | properties)
    hostile = base.__new__(cls, (2,)) if base is np.ndarray else base.__new__(cls)
    data = np.zeros(MIB)
    object.__setattr__(hostile, "data_", data)
    for name, method in methods.items():
        setattr(meta, name, method)
    scope = {"box": [hostile] * copies + [1.5], "hostile": hostile, "cls": cls}
    try:
        found = scanned(**scope)
        answers = [resolve(text, scope) for text in ("hostile.lazy", "hostile.absent", "box[hostile]", "cls.lazy")]
        describe(hostile), describe(cls), leaves(scope, "scope"), is_a(hostile, "torch.Tensor")
        stored = resolve("box[0].data_", scope)
    finally:
        for name in methods:
            delattr(meta, name)
    assert (calls, answers, found.notes) == ([], [MISSING] * 4, ())
    assert stored is data
    if base not in (str, bytes, int):
        assert total(found) == about(8 * MIB)


def test_a_class_property_and_a_proxy_fool_nothing():
    class Impostor:
        __class__ = property(lambda self: np.ndarray)

    data = np.zeros(MIB)
    assert isinstance(Impostor(), np.ndarray)
    assert not is_a(Impostor(), "numpy.ndarray")
    assert total(scanned(impostor=Impostor(), proxy=weakref.proxy(data))) == 0
