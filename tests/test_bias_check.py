import pytest
from support import MARKET, MONTHLY, PATHS, assert_within

import aadmc as am
from aadmc.core import smoothing
from aadmc.engines import simulation

HARD = am.Heston(100, 0.0, 0.04, 0.5, 0.04, 1.0, -0.9)


def test_a_conditioned_run_of_an_exact_model_has_no_bias():
    engine = am.MonteCarlo(1000)
    check = engine.check_bias(MONTHLY, MARKET)
    assert check.risk.delta == pytest.approx(engine.greeks(MONTHLY, MARKET).delta, rel=1e-12)
    assert check.smoothing.delta == check.smoothing.stderr.delta == check.time_step.delta == 0


@pytest.mark.parametrize("sampler", ["auto", "pseudo"])
def test_a_smoothed_run_of_an_exact_model_shows_little_bias(sampler):
    check = am.MonteCarlo(PATHS, sampler=sampler, conditioning=False).check_bias(am.Digital("call", 110, 1), MARKET)
    assert 0 < abs(check.smoothing.price) < check.risk.stderr.price / 3
    assert check.time_step.price == check.time_step.stderr.delta == 0
    assert "smoothing bias" in str(check) and "delta" in str(check)


def test_smoothing_that_is_too_wide_is_measured(monkeypatch):
    forget_compilations = simulation.simulation_for.cache_clear
    option = am.Digital("call", 120, 1)
    monkeypatch.setattr(smoothing, "_REACH", 3 * smoothing._REACH)
    forget_compilations()
    try:
        check = am.MonteCarlo(2**22, sampler="pseudo").check_bias(option, MARKET)
    finally:
        forget_compilations()
    bias = check.risk.price - am.Analytic().greeks(option, MARKET).price
    assert check.smoothing.price > 2 * check.risk.stderr.price
    assert_within(check.smoothing.price, bias, check.risk.stderr.price)


@pytest.mark.parametrize("steps", [1, 8])
def test_steps_that_are_too_long_are_measured(steps):
    option = am.European("put", 100, 1)
    check = am.MonteCarlo(2**21, steps_per_year=steps).check_bias(option, HARD)
    bias = check.risk.price - am.Analytic().greeks(option, HARD).price
    assert abs(bias) > 4 * check.risk.stderr.price
    assert 0.5 < check.time_step.price / bias < 2
