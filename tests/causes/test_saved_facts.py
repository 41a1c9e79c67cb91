"""Failures judged from their facts alone, with no kernel.

A file in `fixtures/facts` holds the `facts` of a JSON report, and its name starts with the right cause.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from nbmem.diagnose.facts.call import Call
from nbmem.diagnose.facts.growth.measure import Growth
from nbmem.diagnose.facts.models.activations import Activations
from nbmem.diagnose.facts.record import Facts
from nbmem.diagnose.ranking import judge
from nbmem.units import GIB, MIB

FOLDER = Path(__file__).parents[1] / "fixtures/facts"


def load(path):
    return Facts.from_dict(json.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def test_the_cause_is_the_one_in_the_name(path):
    assert judge(load(path))[0].cause == path.name.partition(".")[0]


def full_h200(requested, unused, filled, **facts):
    """The recorded fragmentation, with the figures of a card that something else has filled."""
    recorded = load(FOLDER / "fragmentation.h100.json")
    stated = replace(recorded.failure.stated, total=140 * GIB, allocated=filled, reserved=filled + unused, others=())
    stated = replace(stated, used=140 * GIB - requested // 2, own=140 * GIB - requested // 2)
    return replace(
        recorded,
        failure=replace(recorded.failure, requested=requested, stated=stated),
        account=replace(recorded.account, devices=(stated,)),
        cache_gaps=unused,
        held_bytes=filled,
        rise=filled,
        call=Call("model(inputs)", "", "", (), (), None, ()),
        **facts,
    )


HOOKS_LIST = Growth("kept", (), 130 * GIB, 130 * GIB, "list", 170, None, None, False, False, False, 0, "")
LONG_SEQUENCE = Activations("model", "model(inputs)", (1, 32768), True, 121 * GIB, 0, None)


@pytest.mark.parametrize(
    ("cause", "requested", "unused", "filled", "facts"),
    [
        ("call-workspace", 8800 * MIB, 27 * GIB, 88 * GIB, {"in_frames": 88 * GIB}),
        ("activations", 256 * MIB, 5 * GIB, 121 * GIB, {"in_frames": 121 * GIB, "activations": LONG_SEQUENCE}),
        ("growing-container", 784 * MIB, 9 * GIB, 130 * GIB, {"growth": HOOKS_LIST}),
    ],
)
def test_the_slack_of_a_full_card_is_not_fragmentation(cause, requested, unused, filled, facts):
    assert judge(full_h200(requested, unused, filled, **facts))[0].cause == cause
