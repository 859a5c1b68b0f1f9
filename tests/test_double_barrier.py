import numpy as np
import pytest
from exotics import (
    EQUITY,
    MC,
    PLAIN,
    advance,
    assert_all_greeks,
    assert_certain,
    assert_jit_of_grad_matches,
    assert_one_compilation,
    corridor_on_dates,
    final_discount,
    log_drift,
    nodes,
    pattern,
)

import aadmc as am

OUT = am.DoubleBarrier("call", 100, 1.0, lower=75, upper=140, knock="out", monitoring="continuous", rebate=2)
IN = OUT.replace(kind="put", knock="in", payment=1.25)
LISTED = OUT.replace(monitoring=[0.2, 0.5, 0.9], payment=1.25)


def corridor_at_all_times(option, model):
    """As `corridor_on_dates`, from the sine series of the density."""
    low, high, strike = np.log(np.array([option.lower, option.upper, option.strike]) / model.spot)
    variance, tilt = model.vol**2, log_drift(model) / model.vol**2
    waves = np.arange(1, 200) * np.pi / (high - low)
    decay = variance * (waves**2 + tilt**2) / 2
    modes = 2 / (high - low) * np.sin(-waves * low) * np.exp(-decay * option.maturity)
    points, weights = nodes([low, np.clip(strike, low, high), high], 96)
    masses = weights * np.exp(tilt * points) * (modes @ np.sin(np.outer(waves, points - low)))
    # A claim on a hit at any time, less what it is worth on the paths that outlive the option.
    k = np.sqrt(tilt**2 + 2 * model.rate / variance)

    def perpetual(x):
        ends = np.exp(tilt * (low - x)) * np.sinh(k * (high - x)) + np.exp(tilt * (high - x)) * np.sinh(k * (x - low))
        return ends / np.sinh(k * (high - low))

    at_hit = perpetual(0) - np.exp(-model.rate * option.maturity) * masses @ perpetual(points)
    return at_hit, model.spot * np.exp(points), masses


def truth(option, model):
    def mean_payoff(spots, masses):
        return masses @ np.maximum(option.sign * (spots - option.strike), 0)

    if option.breached:
        at_hit, spots, masses = 1.0, np.zeros(0), np.zeros(0)
    elif isinstance(option.monitoring, str):
        at_hit, spots, masses = corridor_at_all_times(option, model)
    else:
        at_hit, spots, masses = corridor_on_dates(option, model, option.lower, option.upper, option.strike)
    if option.knock == "out":
        return final_discount(option, model) * mean_payoff(spots, masses) + option.rebate * at_hit
    points, free = advance(model, np.zeros(1), np.ones(1), option.maturity, option.maturity, [option.strike])
    knocked = mean_payoff(model.spot * np.exp(points), free) - mean_payoff(spots, masses)
    return final_discount(option, model) * (knocked + option.rebate * masses.sum())


CORRIDORS = {
    "usual": {},
    "wide": {"lower": 45, "upper": 220},
    "narrow": {"lower": 92, "upper": 109, "maturity": 0.1},
    "next to a barrier": {"lower": 99.5},
    "rebate alone": {"strike": 140, "rebate": 50},
    "breached": {"breached": True},
}


@pytest.mark.parametrize("option", [OUT, IN], ids=["out", "in"])
@pytest.mark.parametrize("changes", CORRIDORS.values(), ids=CORRIDORS)
def test_continuous_monitoring_matches_the_series(option, changes):
    assert_all_greeks(option.replace(**changes), EQUITY, truth)


def test_a_corridor_that_no_path_survives_times_its_rebate():
    assert_all_greeks(OUT.replace(lower=97, upper=104), EQUITY, truth)


@pytest.mark.parametrize("changes", CORRIDORS.values(), ids=CORRIDORS)
def test_counted_dates_match_quadrature(changes):
    assert_all_greeks(IN.replace(monitoring=4, **changes), EQUITY, truth)


@pytest.mark.parametrize(
    ("changes", "spot"),
    [
        *(({}, spot) for spot in (100, 75, 70, 150)),
        ({"lower": 96, "upper": 105}, 100),
        ({"lower": 99.9, "upper": 100.2}, 100),
        ({"lower": 1, "upper": 1e4}, 100),
        ({"monitoring": [0.02, 0.04, 0.1]}, 100),
        ({"breached": True}, 100),
    ],
    ids=str,
)
def test_listed_dates_match_quadrature(changes, spot):
    assert_all_greeks(LISTED.replace(**changes), EQUITY.replace(spot=spot), truth)


@pytest.mark.parametrize(
    "option", [LISTED.replace(monitoring=[0.5, 0.999]), IN.replace(monitoring=2)], ids=["out", "in"]
)
@pytest.mark.parametrize("strike", [86, 88.01, 91, 117, 120.01, 123])
@pytest.mark.parametrize("engine", [MC, PLAIN.replace(paths=2_000_000)], ids=["default", "smoothed"])
def test_a_strike_inside_the_smoothing_band_of_a_barrier(option, strike, engine):
    assert_all_greeks(option.replace(lower=88, upper=120, strike=strike), EQUITY, truth, engine)


@pytest.mark.parametrize("strike", [85, 90, 95])
@pytest.mark.parametrize("engine", [MC, PLAIN], ids=["default", "smoothed"])
def test_a_single_barrier_next_to_its_strike(strike, engine):
    def single(option, model):
        _, spots, masses = corridor_on_dates(option, model, option.barrier, np.inf, option.strike)
        return final_discount(option, model) * masses @ np.maximum(spots - option.strike, 0)

    option = am.Barrier("call", strike, 1.0, 90, "down-out", 1)
    assert_all_greeks(option, EQUITY, single, engine, size=1e-7, skip=["rebate"])


@pytest.mark.parametrize("spot", [60, 75, 140, 150])
def test_a_spot_outside_has_knocked_if_today_is_watched(spot):
    model = EQUITY.replace(spot=spot)
    for option in (OUT, LISTED.replace(monitoring=[0, 0.5])):
        assert assert_certain(option, model, 2).delta == 0
    assert MC.greeks(IN, model).price == MC.greeks(IN.replace(breached=True), model).price


def test_no_vol_and_no_time():
    still = EQUITY.replace(vol=0)
    assert_certain(OUT, still, np.exp(-0.06) * 100 * np.expm1(0.04))
    assert_certain(OUT.replace(upper=102), still, 2 * np.exp(-0.06 * np.log(1.02) / 0.04))
    assert MC.greeks(LISTED.replace(upper=102), still).price == pytest.approx(2 * np.exp(-0.06 * 0.5), rel=2e-4)
    assert_certain(OUT.replace(maturity=0, strike=90), EQUITY, 10)
    assert_certain(IN.replace(maturity=0, monitoring=4), EQUITY, 2 * np.exp(-0.06 * 1.25))


def test_ageing_does_not_recompile(compilations):
    assert_one_compilation(compilations, EQUITY, LISTED, LISTED.replace(monitoring=[0, 0.4], breached=True))
    assert_one_compilation(compilations, EQUITY, OUT, OUT.replace(maturity=0.5, breached=True))


@pytest.mark.slow
def test_jit_of_grad():
    assert_jit_of_grad_matches(OUT, EQUITY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"upper": 75}, ("upper is 75", "above lower, 75")),
        ({"lower": 0}, ("lower is 0", "above 0")),
        ({"knock": "down-out"}, ("knock is 'down-out'", "'out', 'in'")),
        ({"breached": "yes"}, ("breached is 'yes'", "True, False")),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        OUT.replace(**changes)
