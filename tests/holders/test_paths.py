"""Expressions to objects, and objects to expressions."""

import collections
import sys
import types

import numpy as np
import pytest
import torch

from nbmem.holders.inventory import UNNAMED, leaves
from nbmem.holders.passive import MISSING, is_a, library_class, resolve


class Settings(dict):
    __getattr__ = dict.__getitem__


class Job:
    __slots__ = ("size", "unset")
    limit = 9

    def __init__(self):
        self.size = 4

    @property
    def computed(self):
        raise AssertionError


SCOPE = {
    "job": Job(),
    "Job": Job,
    "cfg": Settings(train={"batch": 32, (1, 2): "pair"}),
    "point": collections.namedtuple("Point", "x y")(1, 2),
    "model": torch.nn.Sequential(collections.OrderedDict(fc=torch.nn.Linear(2, 2))),
    "lazy": collections.defaultdict(list),
    "sizes": [10, 20],
    "i": 1,
    "np": np,
}


@pytest.mark.parametrize(
    "expression",
    [
        "job.size",
        "job.limit",
        "Job.limit",
        "cfg.train['batch']",
        "cfg['train'][1, 2]",
        "point.y",
        "point[0]",
        "sizes[i]",
        "sizes[-1]",
        "model.fc.weight",
        "model[0].bias",
        "model.training",
        "np.linalg.norm",
        "np.float32",
    ],
)
def test_resolves_what_is_stored(expression):
    assert resolve(expression, SCOPE) is eval(expression, dict(SCOPE))


@pytest.mark.parametrize(
    "expression",
    [
        "absent",
        "job.computed",
        "job.unset",
        "sizes[2]",
        "sizes[:1]",
        "sizes['a']",
        "lazy['a']",
        "len(sizes)",
        "i + 1",
        "1 +",
        "",
    ],
)
def test_leaves_the_rest_missing(expression):
    assert resolve(expression, SCOPE) is MISSING
    assert not SCOPE["lazy"]


def test_the_first_scope_wins():
    assert resolve("sizes[i]", {"i": 0}, SCOPE) == 10


def test_class_lookups_import_nothing():
    assert library_class("torch", "Tensor") is torch.Tensor
    assert (library_class("this", "Zen"), is_a(1, "this.Zen"), "this" in sys.modules) == (None, False, False)


def test_every_reference_to_a_leaf_comes_with_a_path_that_leads_to_it():
    shared = np.zeros(1)
    many = [*range(50_000), shared]
    root = {"model": SCOPE["model"], "many": many, 3: types.SimpleNamespace(again=shared)}
    many.append(root)
    found = leaves(root, "root")
    paths = {"root['model'].fc.weight", "root['model'].fc.bias", "root['many'][50000]", "root[3].again"}
    assert (found.complete, {path for path, _ in found}) == (True, paths)
    assert all(resolve(path, {"root": root}) is leaf for path, leaf in found)


def test_leaves_include_gradients_bases_and_saved_tensors():
    weight, x = torch.ones(4, requires_grad=True), torch.ones(4)
    weight.grad = torch.ones(4)
    assert [path for path, _ in leaves(weight, "w")] == ["w", "w.grad"]
    assert [path for path, _ in leaves(x[:1], "v")] == ["v", "v._base"]
    assert [path for path, leaf in leaves((weight * x).sum(), "loss") if leaf is x] == [f"loss.grad_fn{UNNAMED}"]


def test_leaves_say_when_they_are_incomplete():
    found = leaves([[] for _ in range(5000)], "lists", seconds=0)
    assert (found.complete, found.gap) == (False, "`lists` holds too many objects to go through")
