from types import SimpleNamespace

import pytest

from dali_adapters.core._loader import pace
from dali_adapters.core._stats import Timers


@pytest.mark.parametrize(
    ("step", "work", "serial", "expected"),
    [
        (10e-6, 200e-6, False, True),
        (10e-6, 1e-3, False, False),
        (10e-6, 1e-3, True, True),
        (10e-6, 5e-3, True, False),
        (1e-3, 200e-6, True, False),
    ],
)
def test_only_an_idle_loop_makes_light_batches_itself(monkeypatch, step, work, serial, expected):
    now = 0.0
    monkeypatch.setattr(pace, "time", SimpleNamespace(perf_counter=lambda: now))
    timers = Timers()
    watched, verdicts = pace.Pace(timers, serial=serial), []
    for _ in range(200):
        now += step
        timers.add("read", work)
        verdicts.append(watched.is_racing())
        watched.leave()
    assert (verdicts[0], verdicts[-1]) == (False, expected)
