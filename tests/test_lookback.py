import numpy as np
import pytest
from exotics import (
    EQUITY,
    assert_all_greeks,
    assert_certain,
    assert_jit_of_grad_matches,
    assert_one_compilation,
    final_discount,
    log_drift,
    nodes,
    pattern,
    simulate,
    times_of,
)
from scipy.special import ndtr

import aadmc as am

FIXED = am.Lookback("call", 105, 1.0, "continuous")
LISTED = am.Lookback("call", None, 1.0, [0.1, 0.4, 0.8], past_extreme=93, payment=1.1)


def side_of(option):
    return -option.sign if option.strike is None else option.sign


def by_simulation(option, model):
    spots, side = simulate(model, [*times_of(option.monitoring, option.maturity), option.maturity]), side_of(option)
    past = -np.inf if option.past_extreme is None else side * option.past_extreme
    extreme = side * (side * spots[:-1]).max(0, initial=past)
    gain = spots[-1] - extreme if option.strike is None else extreme - option.strike
    return final_discount(option, model) * np.maximum(option.sign * gain, 0)


def by_reflection(option, model):
    """The mean extreme is the integral of the chance of reaching each level."""
    side, deviation = side_of(option), model.vol * np.sqrt(option.maturity)
    start = side * max(side * each for each in (model.spot, option.past_extreme, option.strike) if each is not None)
    nearest, drift = side * np.log(start / model.spot), side * log_drift(model) * option.maturity
    levels, weights = nodes([nearest, nearest + 10 * deviation])
    mirrored = np.exp(2 * drift * levels / deviation**2) * ndtr((-levels - drift) / deviation)
    reached = ndtr((drift - levels) / deviation) + mirrored
    extreme = start + side * model.spot * (np.exp(side * levels) * reached) @ weights
    forward = model.spot * np.exp((model.rate - model.dividend_yield) * option.maturity)
    return final_discount(option, model) * side * (extreme - (forward if option.strike is None else option.strike))


@pytest.mark.parametrize(
    "option",
    [
        FIXED,
        FIXED.replace(strike=90),
        FIXED.replace(kind="put", strike=95, past_extreme=88, payment=1.5),
        FIXED.replace(kind="put", strike=95, past_extreme=110, payment=1.5),
        FIXED.replace(kind="put", strike=None, past_extreme=112),
        pytest.param(FIXED.replace(strike=None), marks=pytest.mark.slow),
    ],
    ids=["call", "call in the money", "put", "put with a stale extreme", "floating put", "floating call"],
)
def test_continuous_monitoring_matches_the_reflection_principle(option):
    assert_all_greeks(option, EQUITY, by_reflection)


@pytest.mark.parametrize(
    "option",
    [
        FIXED.replace(monitoring=6),
        LISTED,
        LISTED.replace(monitoring=[]),
        LISTED.replace(monitoring=[], past_extreme=120),
    ],
    ids=["counted", "listed", "no dates left", "no dates left, spot below"],
)
def test_dates_match_a_plain_simulation(option):
    assert_all_greeks(option, EQUITY, by_simulation)


@pytest.mark.parametrize("monitoring", ["continuous", 6])
def test_no_vol_and_no_time(monitoring):
    option = FIXED.replace(strike=90, monitoring=monitoring)
    assert_certain(option, EQUITY.replace(vol=0), np.exp(-0.06) * (100 * np.exp(0.04) - 90))
    highest = 100 if monitoring == "continuous" else 100 * np.exp(-0.02 / 6)
    assert_certain(option, EQUITY.replace(vol=0, rate=0), highest - 90)
    assert assert_certain(option.replace(maturity=0), EQUITY, 10).delta == pytest.approx(1)


def test_ageing_does_not_recompile(compilations):
    assert_one_compilation(compilations, EQUITY, LISTED, LISTED.replace(monitoring=[0, 0.4], past_extreme=90))


def test_jit_of_grad():
    assert_jit_of_grad_matches(FIXED, EQUITY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"past_extreme": 0}, ("past_extreme is 0", "above 0")),
        ({"monitoring": []}, ("monitoring is []", "past_extreme")),
        ({"monitoring": "daily"}, ("monitoring is 'daily'", '"continuous"')),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        FIXED.replace(**changes)
