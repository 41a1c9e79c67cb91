import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nbmem.holders.adapters.torch_internals import _resizable_flag, is_resizable, storage_users
from nbmem.holders.catalog import describe
from nbmem.holders.inventory import leaves
from tests.holders.helpers import MIB, about, row, scanned, total

WEIGHTS = 2 * 256 * 256 * 4
BATCH = 1024 * 256 * 4


def network():
    return nn.Sequential(nn.Linear(256, 256, bias=False), nn.ReLU(), nn.Linear(256, 256, bias=False))


def batch():
    return torch.ones(1024, 256)


def test_numpy_and_torch_share_storage_both_ways():
    big, tensor = np.zeros(4 * MIB, "u1"), torch.zeros(MIB)
    found = scanned(big=big, part=torch.from_numpy(big[10:20]), tensor=tensor, alias=tensor[:5].numpy())
    assert [row(found, "big", "part").bytes, row(found, "tensor", "alias").bytes] == [about(4 * MIB)] * 2
    assert len(found) == 2


def test_a_training_step_is_split_into_its_parts():
    model, x = network(), batch()
    optimizer = torch.optim.Adam(model.parameters())
    model(x).sum().backward()
    optimizer.step()
    found = scanned(opt=optimizer, model=model)
    shared = row(found, "model", "opt")
    assert (shared.names[0], shared.part("weights"), shared.part("gradients")) == ("model", WEIGHTS, WEIGHTS)
    assert row(found, "opt").part("optimizer state") == about(2 * WEIGHTS)


def test_buffers_and_tied_weights():
    model = nn.Sequential(nn.Linear(256, 256, bias=False), nn.Linear(256, 256, bias=False))
    model[1].weight = model[0].weight
    model.register_buffer("table", torch.zeros(256, 256))
    assert scanned(model=model, state=model.state_dict()).part("weights") == WEIGHTS
    assert describe(model).bytes == WEIGHTS // 2


def test_a_scalar_loss_holds_its_activations_until_backward():
    model, x = network(), batch()
    loss = model(x).sum()
    found = scanned(model=model, x=x, loss=loss)
    assert (row(found, "loss").part("activations"), row(found, "loss").shape) == (BATCH + 4, ())
    assert (row(found, "x", "loss").part("other tensors"), found.part("weights")) == (BATCH, WEIGHTS)
    loss.backward()
    after = scanned(model=model, x=x, loss=loss)
    assert (after.part("activations"), after.notes) == (0, ())


@pytest.mark.parametrize("kept", ["last", "losses", "running sums"])
def test_graphs_of_many_steps(kept):
    model, running, losses, sums = network(), 0, [], []
    for _ in range(1500):
        losses.append(model(torch.ones(4, 256)).sum())
        sums.append(running := running + losses[-1])
    found = scanned(kept={"last": running, "losses": losses, "running sums": sums}[kept])
    assert (found.part("activations"), found.part("weights")) == (about(1500 * 2 * 4096, within=0.05), WEIGHTS)


def test_custom_functions():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x * 2, None)
            ctx.mask = x + 1
            return x.sum()

        @staticmethod
        def backward(ctx, grad):
            return ctx.mask

    loss = Double.apply(batch().requires_grad_() * 1)
    assert scanned(loss=loss).part("activations") == about(3 * BATCH)
    loss.backward()
    assert scanned(loss=loss).notes == ()


def test_hooks_and_checkpoints_are_not_run():
    model, calls = network(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: [tensor.detach()], calls.append):
        hooked = model(batch()).sum()
    checkpointed = checkpoint(model, batch(), use_reentrant=False).sum()
    model.register_forward_pre_hook(lambda *_: calls.append("forward"))
    found = scanned(model=model, hooked=hooked, checkpointed=checkpointed)
    leaves([hooked, checkpointed], "both")
    assert calls == []
    if torch.__version__ >= (2, 10):
        assert row(found, "hooked").part("activations") == about(2 * BATCH)
        assert row(found, "checkpointed").part("activations") == about(BATCH)


def test_a_saved_tensor_that_was_since_overwritten_still_counts():
    hidden = (batch().requires_grad_() * 1).exp()
    loss = hidden.sum()
    hidden.detach().zero_()
    found = scanned(loss=loss)
    assert (found.part("activations") >= BATCH, found.notes) == (True, ())


def test_users_of_a_storage_are_counted():
    tensor = batch()
    views = [tensor[1:], tensor.detach()]
    assert storage_users(tensor.untyped_storage()) == 1 + len(views)


def test_borrowed_storage_is_told_from_torchs_own():
    own, borrowed, lent = batch(), torch.from_numpy(np.ones(9)), batch()
    lent.numpy()
    storages = [tensor.untyped_storage() for tensor in (own, borrowed, lent)]
    assert list(map(is_resizable, storages)) == [True, False, False]
    if torch.__version__ < (2, 5):  # the oldest torch that the tests meet has the interface, but the same field
        assert list(map(_resizable_flag, storages)) == [True, False, False]


def test_subclasses_and_modes_see_nothing():
    calls = []

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            calls.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **(kwargs or {}))

    spy, many, loss = batch().as_subclass(Spy), list(torch.zeros(3000)), network()(batch()).sum()
    calls.clear()
    with Mode(), warnings.catch_warnings():
        warnings.simplefilter("error")
        found, value = scanned(spy=spy, many=many, loss=loss), describe(spy)
    assert (calls, row(found, "spy").bytes, value.shape, found.notes) == ([], about(BATCH), (1024, 256), ())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_without_ordinary_storage():
    freed = batch()
    freed.untyped_storage().resize_(0)
    empty = [torch.empty(10**6, 10**6, device="meta"), freed, torch.empty(0), nn.LazyLinear(5)]
    found = scanned(
        empty=empty, coo=batch().to_sparse(), csr=batch().to_sparse_csr().clone(), wide=torch.ones(1).expand(MIB)
    )
    assert (row(found, "coo").bytes, row(found, "csr").bytes) == (about(5 * BATCH), about(3 * BATCH))
    assert (total(found), found.notes) == (about(8 * BATCH), ())


def test_files_are_on_disk_and_shared_memory_is_not(tmp_path):
    torch.save(batch(), tmp_path / "saved.pt")
    mapped = torch.from_file(str(tmp_path / "raw"), shared=True, size=MIB // 4)
    loaded = torch.load(str(tmp_path / "saved.pt"), mmap=True, weights_only=True)
    found = scanned(mapped=mapped, loaded=loaded, shared=batch().share_memory_())
    assert (total(found, "disk"), total(found), describe(mapped).place) == (2 * MIB, about(MIB), "disk")


@pytest.mark.gpu
def test_a_gpu_agrees_with_its_allocator():
    before = torch.cuda.memory_allocated()
    tensors = {"a": [torch.ones(MIB, device="cuda")], "b": torch.ones(MIB, device="cuda")[:5]}
    assert total(scanned(**tensors), "cuda:0") == torch.cuda.memory_allocated() - before
