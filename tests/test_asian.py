import numpy as np
import pytest
from exotics import (
    EQUITY,
    MC,
    assert_all_greeks,
    assert_certain,
    assert_jit_of_grad_matches,
    assert_one_compilation,
    final_discount,
    log_drift,
    pattern,
    simulate,
    times_of,
)
from scipy.special import ndtr
from support import assert_figures

import aadmc as am

COUNTED = am.Asian("call", 100, 1.0, fixings=6)
SEASONED = am.Asian("call", 100, 1.0, [-0.4, -0.1, 0.2, 0.5, 0.9], past_fixings=[96, 107], payment=1.2)


def future(option):
    times = times_of(option.fixings, option.maturity)
    return times[times >= 0]


def by_simulation(option, model):
    spots = simulate(model, [*future(option), option.maturity])
    fixings = np.vstack([np.outer(option.past_fixings, np.ones(spots.shape[1])), spots[:-1]])
    average = fixings.mean(0) if option.average == "arithmetic" else np.exp(np.log(fixings).mean(0))
    gain = spots[-1] - average if option.strike is None else average - option.strike
    return final_discount(option, model) * np.maximum(option.sign * gain, 0)


def geometric(option, model):
    times, sign = future(option), option.sign
    count = len(times) + len(option.past_fixings)
    mean = (np.log(option.past_fixings).sum() + (np.log(model.spot) + log_drift(model) * times).sum()) / count
    deviation = model.vol * np.sqrt(np.minimum.outer(times, times).sum()) / count
    d = (mean - np.log(option.strike)) / deviation
    gain = np.exp(mean + deviation**2 / 2) * ndtr(sign * (d + deviation)) - option.strike * ndtr(sign * d)
    return final_discount(option, model) * sign * gain


@pytest.mark.parametrize(
    "option",
    [
        COUNTED,
        COUNTED.replace(past_fixings=[90, 95, 120]),
        SEASONED,
        SEASONED.replace(kind="put", strike=None),
        pytest.param(COUNTED.replace(strike=None, average="geometric"), marks=pytest.mark.slow),
    ],
    ids=["counted", "counted with a past", "listed", "floating", "floating geometric"],
)
def test_every_greek_matches_a_plain_simulation(option):
    assert_all_greeks(option, EQUITY, by_simulation)


def test_a_geometric_average_matches_its_formula():
    assert_all_greeks(SEASONED.replace(kind="put", average="geometric"), EQUITY, geometric)


def test_a_fixing_today_counts_the_spot_and_does_not_move():
    option = SEASONED.replace(kind="put", average="geometric", fixings=[0, 0.5, 0.9], past_fixings=[])
    risk = assert_all_greeks(option, EQUITY, geometric, skip=["fixings[0]"])
    assert risk.gradient.product.fixings[0] == 0


def test_today_is_no_fixing_of_a_count():
    risk = MC.greeks(am.Asian("call", 120, 0.25, 13), am.BlackScholes(120, 0.5, 0.02))
    assert_figures(risk, price=7.4342)


@pytest.mark.parametrize(("fixings", "maturity"), [([], 0), ([], 0.25), ([-0.3, -0.2, -0.1], 0.25)])
def test_with_every_fixing_past_the_payoff_is_known(fixings, maturity):
    option = am.Asian("call", 100, maturity, fixings, past_fixings=[100, 105, 110], payment=0.25)
    risk = assert_certain(option, am.BlackScholes(100, 0.2, 0.04), 4.950249)
    assert risk.delta == risk.vega == risk.stderr.price == 0
    assert risk.gradient.product.past_fixings == pytest.approx(np.exp(-0.01) / 3)


def test_no_vol_and_no_time():
    still = EQUITY.replace(vol=0)
    for option in (COUNTED, SEASONED):
        assert_certain(option, still, by_simulation(option, still)[0])
    assert assert_certain(COUNTED.replace(maturity=0, strike=90), EQUITY, 10).delta == pytest.approx(1)


def test_ageing_does_not_recompile(compilations):
    later = SEASONED.replace(maturity=0.7, fixings=[-0.7, -0.4, -0.1, 0.2, 0.6], past_fixings=[96, 107, 99])
    assert_one_compilation(compilations, EQUITY, SEASONED, later, later.replace(fixings=[0.2]))
    assert_one_compilation(compilations, EQUITY, COUNTED, COUNTED.replace(fixings=5, past_fixings=[101]))


def test_jit_of_grad():
    assert_jit_of_grad_matches(SEASONED, EQUITY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"past_fixings": [96]}, ("past_fixings is [96.0]", "time -0.1 is missing")),
        ({"past_fixings": []}, ("past_fixings is []", "time -0.4 is missing")),
        ({"past_fixings": [96, 97, 98]}, ("past_fixings", "too many")),
        ({"past_fixings": [96, np.nan]}, ("past_fixings[1] is nan", "no past fixing may be missing")),
        ({"past_fixings": [96, None]}, ("past_fixings is [96, None]", "no past fixing may be missing")),
        ({"fixings": [], "past_fixings": []}, ("fixings is []", "needs a fixing")),
        ({"fixings": [0.5, 0.2]}, ("fixings[1] is 0.2", "sort the list")),
        ({"fixings": [0.5, 1.1]}, ("fixings[1] is 1.1", "after the maturity")),
        ({"average": "geometrical"}, ("average is 'geometrical'", "did you mean 'geometric'")),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(am.InputError, match=pattern(*message)):
        SEASONED.replace(**changes)
