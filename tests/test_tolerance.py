import pytest
from support import MARKET, MONTHLY, assert_figures

import aadmc as am

BUDGET = am.MonteCarlo(10**9)


@pytest.mark.parametrize(("sampler", "error"), [("pseudo", 0.1), ("auto", 0.003)])
def test_a_run_takes_about_as_many_paths_as_its_hardest_figure_needs(sampler, error):
    engine = BUDGET.replace(sampler=sampler)
    risk = engine.greeks(MONTHLY, MARKET, tolerance={"price": error, "gradient.model.vol": error})
    assert risk.tolerance_met and "was met" in str(risk)
    assert 0.6 * error < risk.stderr.vega <= error
    assert_figures(risk, price=7.830854, vega=15.19098)
    assert engine.replace(paths=risk.paths).greeks(MONTHLY, MARKET).price == risk.price


def test_a_budget_that_is_too_small_says_so():
    risk = am.MonteCarlo(100_000).greeks(MONTHLY, MARKET, tolerance={"delta": 1e-6})
    assert (risk.tolerance_met, risk.paths) == (False, 100_000) and "NOT met" in str(risk)


def test_a_rare_payoff_is_not_taken_for_zero():
    option = am.European("call", 270, 1)
    risk = BUDGET.greeks(option, MARKET, tolerance={"price": 1e-3})
    assert risk.price > 0
    assert_figures(risk, price=am.Analytic().greeks(option, MARKET).price)


def test_gamma_to_a_tolerance():
    risk = BUDGET.greeks(am.European("call", 100, 1), MARKET, order=2, tolerance={"gamma": 1e-4})
    assert risk.stderr.gamma <= 1e-4
    assert_figures(risk, gamma=0.018762)


@pytest.mark.parametrize(
    ("tolerance", "message"),
    [
        (0.01, "must map figures"),
        ({"delta": 0}, "above 0"),
        ({"gamma": 1}, "'gamma'.*price, delta"),
        ({"gradient": 1}, "path"),
    ],
)
def test_a_bad_tolerance_is_named(tolerance, message):
    with pytest.raises(am.InputError, match=message):
        BUDGET.greeks(MONTHLY, MARKET, tolerance=tolerance)
