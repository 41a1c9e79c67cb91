import array
import collections
import functools
import gc
import io
import mmap
import sys
import types
import weakref

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

from nbmem.holders.graph import Root
from nbmem.holders.inventory import leaves
from nbmem.holders.scanning import scan
from tests.holders.helpers import MIB, about, row, scanned, total


def block(mib=1):
    return np.zeros(mib * MIB, "u1")


def test_views_share_one_row_named_after_the_owner():
    big = block(8)
    (found,) = scanned(view=big[::2], big=big, box={"b": big[:1]})
    assert (found.names[0], set(found.roots), found.bytes) == ("big", {"big", "view", "box"}, about(8 * MIB))
    assert (found.type, found.shape, found.dtype, found.estimated) == ("ndarray", (8 * MIB,), "uint8", False)


def test_rows_tell_what_letting_go_would_free():
    shared = block(4)
    found = scanned(a=[shared, block(1)], b=[shared, block(2)])
    assert [(each.roots, round(each.bytes / MIB)) for each in found] == [(("a", "b"), 4), (("b",), 2), (("a",), 1)]


def test_a_lone_array_is_named_by_its_path_and_several_by_their_root():
    point = collections.namedtuple("Point", "x y")(1, block())
    found = scanned(nested={"a": [block()]}, obj=types.SimpleNamespace(p=point), many=[block(), block()])
    assert {each.names for each in found} == {("nested['a'][0]",), ("obj.p.y",), ("many",)}


def test_variables_come_before_hidden_names():
    shown, named = block(2), block(1)
    roots = [Root("_", shown, "output"), Root("Out[3]", shown, "output"), Root("Out[2]", named, "output")]
    first, second = scan([*roots, Root("x", named, "variable")])[:2]
    assert (first.names, first.hidden) == (("Out[3]", "_"), True)
    assert (second.names, second.origins) == (("x", "Out[2]"), ("variable", "output"))


def test_names_are_bounded_and_roots_are_not():
    shared = block()
    (found,) = scanned(**{f"v{index}": shared for index in range(100)})
    assert (len(found.names), len(found.roots)) == (5, 100)


class Plain:
    def __init__(self, data):
        self.data = data

    def method(self):
        pass


class Slotted:
    __slots__ = ("__private", "unset")

    def __init__(self, data):
        self.__private = data


class Tagged(list):
    pass


def tagged(data):
    container = Tagged()
    container.extra = data
    return container


def suspended(data):
    def produce(kept):
        yield

    generator = produce(data)
    next(generator)
    return generator


def caught(data):
    def fail(local):
        raise ValueError

    def catch():
        try:
            fail(box.pop())
        except ValueError as error:
            yield error

    # A generator's frame has no caller once it is suspended, so the traceback does not lead back into pytest.
    box = [data]
    return next(catch())


def boxed(data):
    cells = np.empty(3, object)
    cells[1] = data
    return cells[:1]


WRAPPERS = {
    "attribute": Plain,
    "slot": Slotted,
    "list subclass": tagged,
    "deque": lambda data: collections.deque([data]),
    "set": lambda data: {Plain(data)},
    "key": lambda data: {Plain(data): 1},
    "ordered dict": lambda data: collections.OrderedDict(a=data),
    "closure": lambda data: lambda: data,
    "default": lambda data: lambda kept=data: None,
    "bound method": lambda data: Plain(data).method,
    "built-in method": lambda data: data.sum,
    "partial": lambda data: functools.partial(print, data),
    "generator": suspended,
    "iterator": lambda data: zip([data], [1], strict=True),
    "traceback": caught,
    "object array": boxed,
    "memoryview": memoryview,
    "strided": lambda data: np.lib.stride_tricks.sliding_window_view(data, 100),
    "masked": lambda data: np.ma.masked_array(data),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_finds_an_array_inside(wrap):
    data = block(4)
    wrapper = wrap(data)
    found = scanned(wrapper=wrapper, data=data)
    assert (row(found, "wrapper", "data").bytes, total(found), found.notes) == (about(4 * MIB), about(4 * MIB), ())
    assert any(leaf is data for _, leaf in leaves(wrapper, "wrapper"))


@pytest.mark.parametrize("make", [bytes, bytearray, lambda size: array.array("d", bytes(size)), "a".__mul__])
def test_raw_buffers(make):
    assert total(scanned(x=make(MIB))) == about(MIB)


def test_a_buffer_and_the_arrays_on_it_count_once():
    raw, memory = bytearray(MIB), mmap.mmap(-1, MIB)
    found = scanned(raw=raw, part=np.frombuffer(raw, "u1", 10, 5), memory=memory, file=io.BytesIO(bytes(MIB)))
    assert (row(found, "raw", "part").bytes, total(found)) == (about(MIB), about(3 * MIB))


def test_mapped_files_are_apart(tmp_path):
    np.save(tmp_path / "a.npy", block(4))
    mapped, closed = np.load(tmp_path / "a.npy", mmap_mode="r"), mmap.mmap(-1, MIB)
    closed.close()
    found = scanned(mapped=mapped, view=np.asarray(mapped[:10]), copy=mapped[:MIB].copy(), closed=closed)
    assert (row(found, "mapped", "view", place="disk").bytes, total(found)) == (about(4 * MIB), about(MIB))


def test_does_not_enter_modules_classes_globals_or_the_shell():
    module, data = types.ModuleType("module"), block()
    module.data = data
    exec("def function(): pass", vars(module))
    shell = object.__new__(InteractiveShell)
    vars(shell)["data"] = data
    outside = [module, type("Class", (), {"data": data})(), module.function, vars(module), shell, weakref.ref(data)]
    assert total(scanned(outside=outside, own=Root("data", data, "variable"))) == 0


def test_holds_nothing_afterwards():
    data = [[block() for _ in range(5)] * 100, np.zeros(3)]
    data.append(data)
    before = [sys.getrefcount(each) for each in (*data, *data[0])]
    gc.disable()
    try:
        scanned(data=data)
        assert [sys.getrefcount(each) for each in (*data, *data[0])] == before
    finally:
        gc.enable()
