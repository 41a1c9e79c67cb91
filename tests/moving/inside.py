"""What the tests run inside the kernel."""

import copy
import functools
import gc
import os
import random

import numpy as np
import torch
from IPython import get_ipython
from torch import nn

import nbmem
from nbmem.holders.mappings import Mappings
from nbmem.probes.host import kib_field, read_file

MIB = 2**20
_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.int16, torch.bool, torch.complex64)


@functools.cache
def hide_libraries_from_the_collector():
    """Collections are then quick."""
    gc.collect()
    gc.freeze()


def offloader():
    return nbmem._extension.session.commands.offloader


def place(value):
    if isinstance(value, np.ndarray):
        return Mappings().place(value.ctypes.data)
    return str(value.device) if value.is_cuda else Mappings().place(value.untyped_storage().data_ptr())


def places(model, optimizer=None):
    state = [one for each in optimizer.state.values() for one in each.values() if one.dim()] if optimizer else []
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    return sorted({place(tensor) for tensor in (*model.parameters(), *model.buffers(), *gradients, *state)})


def anonymous_mib():
    return kib_field(read_file("/proc/self/status"), b"RssAnon") // MIB


def spill_files():
    links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    folder = str(offloader().folder or os.environ["XDG_CACHE_HOME"])
    return [link for link in links if os.path.exists(link) and os.readlink(link).startswith(folder)]


def make_trained(device="cpu"):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.BatchNorm1d(128), nn.Linear(128, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    step(model, optimizer)
    return model, optimizer


def step(model, optimizer):
    optimizer.zero_grad()
    loss = model(torch.linspace(0, 1, 512, device=model[0].weight.device).view(8, 64)).square().mean()
    loss.backward()
    optimizer.step()
    return loss


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def round_trip(seed, device="cpu"):
    """Move a random web of views away and back, and compare it at each stage with a twin that never moves."""
    namespace = get_ipython().user_ns
    namespace["web"], namespace["outside"] = _web(seed, device)
    twin = _web(seed, device)
    for move, wanted in ((offloader().offload, {"cpu": "disk"}.get(device, "host")), (offloader().restore, device)):
        said = move(["web"])
        assert "stayed behind" not in said, said
        _compare(namespace["web"], namespace["outside"], twin, "host" if wanted == "cpu" else wanted)


def _compare(web, outside, twin, wanted):
    pairs = list(zip([*web, *outside.values()], [*twin[0], *twin[1].values()], strict=True))
    for moved, kept in pairs:
        assert place(moved) == wanted and _layout(moved) == _layout(kept)
    for index, pair in enumerate(pairs):
        for value in pair:
            _write(value, index)
        assert all(_values(moved) == _values(kept) for moved, kept in pairs)


def _web(seed, device):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    web, outside = [], {}
    for _ in range(chance.randint(1, 4)):
        as_array = device == "cpu" and chance.random() < 0.5
        family = [_new_array(chance) if as_array else _new_tensor(chance, device)]
        for _ in range(chance.randint(0, 5)):
            family.append(_view(chance.choice(family), chance))
        chance.shuffle(family)
        web.append(family.pop())
        outside.update({f"view{len(outside) + index}": one for index, one in enumerate(family[chance.randint(0, 1) :])})
    return web, outside


def _new_tensor(chance, device):
    with torch.inference_mode(chance.random() < 0.2):
        tensor = (torch.randn(chance.randint(2, 9), chance.randint(2, 9)) * 9).to(device, chance.choice(_DTYPES))
    return tensor.requires_grad_(tensor.is_floating_point() and not tensor.is_inference() and chance.random() < 0.3)


def _new_array(chance):
    values = np.arange(chance.randint(2, 5) * 12).reshape(-1, 3, 4)
    return copy.copy(values.astype(chance.choice(["f4", ">i8", "M8[s]", "U3"])).transpose(chance.sample(range(3), 3)))


def _view(value, chance):
    views = [lambda: value[len(value) // 2 :], lambda: value[:, ::2], lambda: value.swapaxes(0, 1), lambda: value]
    if isinstance(value, np.ndarray):
        return chance.choice([*views, lambda: value[::-1], lambda: np.broadcast_to(value[:1], value.shape)])()
    value = value.detach() if value.requires_grad else value
    return chance.choice([*views, value.detach, lambda: value.detach().conj().detach()])()


def _layout(value):
    if isinstance(value, np.ndarray):
        return value.shape, value.strides, value.dtype, value.flags.writeable
    flags = value.requires_grad, value.is_inference(), value.is_conj(), value._base is None
    return value.shape, value.stride(), value.storage_offset(), value.dtype, flags


def _write(value, number):
    if isinstance(value, torch.Tensor):
        with torch.inference_mode(value.is_inference()), torch.no_grad():
            value[0, 0] = number
    elif value.flags.writeable:
        value[0, 0] = number


def _values(value):
    return value.tolist() if isinstance(value, np.ndarray) else value.detach().resolve_conj().tolist()
