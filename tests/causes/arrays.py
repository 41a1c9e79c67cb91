"""What the tests of the causes about arrays and tables share."""

IMPORTS = """\
import numpy as np, pandas as pd, scipy.sparse as sp, torch
import torch.nn.functional as F
from torch import nn
rng = np.random.default_rng(0)
torch.manual_seed(0)
(np.ones((200, 200)) @ np.ones((200, 200))).sum();
"""


def findings(notebook, setup, cell, headroom=100):
    """Run the setup freely, and then the cell with too little memory."""
    notebook.ok(IMPORTS, setup)
    notebook.limit(headroom)
    return notebook.fail(cell)["findings"]


def first(notebook, cause, setup, cell, headroom=100):
    found = findings(notebook, setup, cell, headroom)[0]
    assert found["cause"] == cause, found["summary"]
    return found


def first_when_stopped(notebook, cause, setup, cell, headroom=100):
    """As `first`, but the guard stops the cell, so there may be no error to state the request."""
    notebook.ok(IMPORTS, setup)
    notebook.guard(headroom)
    incident = notebook.fail(cell)
    assert (incident["kind"], incident["findings"][0]["cause"]) == ("stopped", cause), incident["findings"][0]
    return incident["findings"][0]


def causes(notebook, setup, cell, headroom=100):
    return [found["cause"] for found in findings(notebook, setup, cell, headroom)]


def fix_and_check(notebook, plain, written, check):
    """The first fix writes this text, and the check holds after it, as it does after Run All without nbmem."""
    notebook.fix()
    notebook.limit(None)
    assert written in "\n".join(notebook.sources)
    assert notebook.value(f"bool({check})")
    plain.ok(*notebook.sources)
    assert plain.value(f"bool({check})")
