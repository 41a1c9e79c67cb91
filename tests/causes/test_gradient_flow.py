"""`FAILED(...)` marks the forward pass whose graph is followed."""

import ast
from textwrap import dedent

import pytest

from nbmem.records import Cell, Value
from nbmem.source.gradient_flow import BackwardUse, GradientFlow
from nbmem.source.names import calls
from nbmem.source.parsing import parse

MODEL = Value("model", "Net", requires_grad=True)
VALUES = {"FAILED": MODEL, "net": MODEL, "criterion": Value("model", "MSELoss")}

NEEDED = {
    "later in the cell": "out = FAILED(x)\nprint(out.shape)\ncriterion(out, y).backward()",
    "through a scaler": "loss = FAILED(x).sum()\nscaler.scale(loss).backward()",
    "through an accelerator": "loss = FAILED(x).sum()\nother = net(x)\naccelerator.backward(loss)",
    "through a second model": "code = FAILED(x)\nloss = net(code).sum()\nloss.backward()",
    "through a list": "for x in xs:\n    kept.append(FAILED(x))\nnet(x)\nsum(kept).backward()",
    "through hooks": "FAILED(x)\nnet(x)\nsum(layer.loss for layer in hooked).backward()",
    "in the next step": "for x in xs:\n    if last:\n        (net(x) + last).backward()\n    last = FAILED(x)",
    "every few steps": "for i in r:\n    total += FAILED(x)\n    if i % 4 == 0:\n        total.backward()",
    "in a helper": "def learn(loss):\n    loss.backward()\nlearn(FAILED(x))",
    "in a second caller": "def f(x):\n    return FAILED(x)\nprint(f(x))\ndef g():\n    f(x).backward()",
    "in a generator's consumer": "def f():\n    yield FAILED(x)\nfor out in f():\n    net(out).backward()",
    "in a filled argument": "def f(outs):\n    outs.append(FAILED(x))\nf(kept)\nnet(x)\nkept[0].backward()",
    "by a library": "def closure():\n    return FAILED(x)\nlbfgs.step(closure)",
    "by a framework's hook": "class M:\n    def training_step(self, x):\n        return FAILED(x)",
    "through an attribute": """
        class Gan:
            def fake(self):
                self.image = FAILED(z)
            def learn(self):
                net(self.image).backward()
            def step(self):
                self.fake()
                self.learn()
        """,
}
UNNEEDED = {
    "a number": "def f():\n    return FAILED(x).item()\nf()\nloss.backward()",
    "validation after training": """
        for epoch in epochs:
            for x in train:
                out = net(x)
                criterion(out, y).backward()
            for x in validation:
                out = FAILED(x)
                history.append(out)
        """,
    "an estimate before each step": """
        def estimate():
            return FAILED(x).mean()
        for step in steps:
            if step % 100 == 0:
                losses = estimate()
            logits, loss = net(x)
            loss.backward()
        """,
    "a training function in the same loop": """
        def train():
            loss = net(x)
            loss.backward()
        for epoch in epochs:
            train()
            loss = FAILED(x)
            scheduler.step(loss)
        """,
}


def use(source, *earlier):
    parsed = parse(cell := Cell(dedent(source)))
    (call,) = calls(parsed.tree, "FAILED")
    flow = GradientFlow([*map(Cell, earlier), cell], VALUES)
    return flow.use_of_results(parsed, [parsed.enclosing(call, ast.stmt)], call)


@pytest.mark.parametrize("way", NEEDED)
def test_sees_the_backward_pass(way):
    assert use(NEEDED[way]) is BackwardUse.DIFFERENTIATED


@pytest.mark.parametrize("way", UNNEEDED)
def test_is_not_misled_by_another_backward_pass(way):
    assert use(UNNEEDED[way]) is not BackwardUse.DIFFERENTIATED


def test_a_cell_that_has_run_before_counts_only_if_it_uses_this_result():
    assert use("loss = FAILED(x)", "loss.backward()") is BackwardUse.DIFFERENTIATED
    assert use("loss = FAILED(x)", "loss = net(x)\nloss.backward()") is BackwardUse.KEPT
