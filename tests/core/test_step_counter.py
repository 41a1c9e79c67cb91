"""The hook that counts optimizer steps runs inside the user's training loop."""

import pytest
import torch

from nbmem.errors import take_fault_reports
from nbmem.profile import statement_state


@pytest.fixture
def counter():
    counter = statement_state.StepCounter()
    yield counter
    counter.close()


def optimizer():
    weight = torch.zeros(2, requires_grad=True)
    weight.grad = torch.ones(2)
    return torch.optim.SGD([weight], lr=1)


def test_steps_are_counted_on_a_torch_without_is_compiling(counter, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(torch.compiler, "is_compiling", raising=False)
        patch.delattr(torch._utils, "is_compiling", raising=False)
        counter.attach()
    exec("made.step()", {"made": optimizer()})
    assert counter.steps() == {("<string>", 1): 1}


def test_a_fault_in_the_hook_fails_no_step(counter, monkeypatch):
    monkeypatch.setattr(statement_state, "function_name", None)
    counter.attach()
    optimizer().step()
    assert "Counting optimizer steps failed" in take_fault_reports()[-1]
