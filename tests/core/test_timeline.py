import random

import pytest

from nbmem.profile.forecast import forecast
from nbmem.profile.history import MOST_PROFILES, ProfileLog
from nbmem.profile.timeline import MOST_SAMPLES, Timeline
from nbmem.records import Cell, DeviceUse, HostUse, Profile, Sample
from tests.kernel import MIB

LIMIT = 4000 * MIB


def forecasts(curve, seconds, on_device=False):
    """The forecast at each tick of a cell whose memory follows `curve`, in MiB."""
    timeline, rng = Timeline(), random.Random(0)
    for tick in range(seconds * 10):
        level = int((curve(tick / 10) + rng.random()) * MIB)
        timeline.add(Sample(tick / 10, 1, 0, (level,)) if on_device else Sample(tick / 10, level))
        devices = (DeviceUse("cuda:0", 0, level, level, True, LIMIT),) if on_device else ()
        host = HostUse(0, level, level, limit=LIMIT)
        yield forecast(Profile(Cell(""), 0, tick / 10, host, devices=devices, timeline=timeline.samples))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "curve",
    [lambda t: 1000 + 50 * t, lambda t: 1000 + 100 * (t // 2), lambda t: 800 + 50 * t + 500 * (t % 0.5)],
    ids=["line", "stairs", "rising teeth"],
)
def test_a_steady_climb_is_extended_to_its_limit(curve, on_device):
    last = list(forecasts(curve, 20, on_device))[-1]
    assert last.place == ("cuda:0" if on_device else "host")
    assert last.seconds == pytest.approx(40, rel=0.25)


@pytest.mark.parametrize(
    ("curve", "quiet_from"),
    [
        (lambda t: 3000, 0),
        (lambda t: 1000 + 1000 * (t % 2), 0),
        (lambda t: 1000 + 200 * (t % 10), 10),
        (lambda t: min(3000, 1000 + 400 * t), 8),
        (lambda t: 1000 if t < 20 else 3000, 0),
    ],
    ids=["flat", "quick sawtooth", "slow sawtooth", "climb to a plateau", "one jump"],
)
def test_a_sawtooth_or_a_plateau_gets_no_warning(curve, quiet_from):
    assert not any(list(forecasts(curve, 90))[quiet_from * 10 :])


def test_a_days_timeline_is_bounded_and_keeps_its_one_spike():
    timeline = Timeline()
    for tick in range(86_400):
        timeline.add(Sample(tick, 999 if tick == 40_001 else 1))
    samples = timeline.samples
    assert len(samples) <= MOST_SAMPLES and samples[-1].seconds == 86_399
    assert [sample.seconds for sample in samples if sample.host == 999] == [pytest.approx(40_001, abs=1000)]


def test_the_history_is_bounded():
    log = ProfileLog()
    for count in range(MOST_PROFILES + 7):
        log.add(Profile(Cell("x" * 10_000, count), 0, 0, HostUse(0, 0, 0)))
    history = log.history()
    assert (len(history), history.dropped, history[0].cell.count) == (MOST_PROFILES, 7, 7)
    assert len(history[0].cell.source) < len(history[-1].cell.source)
