"""Curves and cash dividends, against closed forms and finite differences."""

import math

import numpy as np
import pde
import pytest
from scipy import integrate, stats
from support import PATHS, all_figures, assert_figures, assert_same_draws, assert_same_risk, assert_within

import aadmc as am

MC = am.MonteCarlo(PATHS, seed=1)
CALL = am.European("call", 100, 1)
KNOCK_OUT = am.Barrier("call", 100, 1.3, 90, "down-out", 12)
CURVES = am.BlackScholes(
    100,
    am.VolCurve([0.5, 1, 2], [0.3, 0.25, 0.22]),
    am.ZeroCurve([0.5, 1, 2], [0.01, 0.04, 0.05]),
    am.ZeroCurve([0.25, 1.5], [0.03, 0]),
)
# No variance accrues from 0.5 to 1.
STILL = CURVES.replace(vol=am.VolCurve([0.5, 1, 2], [0.3, 0.3 * 0.5**0.5, 0.22]))


def paying(times, amounts, **changes):
    return am.BlackScholes(100, 0.2, 0.03, dividends=am.CashDividends(times, amounts)).replace(**changes)


@pytest.mark.parametrize("model", [CURVES, STILL])
@pytest.mark.parametrize("maturity", [0, 0.3, 0.5, 0.8, 1, 1.3, 2, 3])
def test_curves_match_the_formula_on_and_off_the_pillars(model, maturity):
    call = am.European("call", 95, maturity)
    assert_same_risk(MC.greeks(call, model), am.Analytic().greeks(call, model), slack=1e-5)


@pytest.mark.parametrize("monitoring", [12, "continuous"])
def test_barriers_under_curves(monitoring):
    product = KNOCK_OUT.replace(monitoring=monitoring)
    pde.assert_matches(MC, product, CURVES, ["spot", "vols", "rates", "maturity"])


def test_a_flat_stretch_of_variance_keeps_its_vega():
    risk = MC.greeks(KNOCK_OUT.replace(barrier=1), STILL)
    truth = am.Analytic().greeks(CALL.replace(maturity=1.3), STILL)
    assert_figures(risk, price=truth.price, delta=truth.delta, vega=truth.vega)
    assert_within(risk.gradient.model.vol.vols, truth.gradient.model.vol.vols, risk.stderr.gradient.model.vol.vols)


def test_bump_of_a_flat_stretch_of_variance():
    risk = MC.bump(KNOCK_OUT.replace(barrier=1), STILL, inputs="vols")
    truth = am.Analytic().greeks(CALL.replace(maturity=1.3), STILL)
    assert_within(risk.gradient.model.vol.vols, truth.gradient.model.vol.vols, risk.stderr.gradient.model.vol.vols)


def test_bucketed_risks_sum_to_the_parallel_one():
    times = [0.5, 1, 2]
    curves = CURVES.replace(
        vol=am.VolCurve(times, [0.2] * 3),
        rate=am.ZeroCurve(times, [0.05] * 3),
        dividend_yield=am.ZeroCurve([0.25, 1.5], [0.02] * 2),
    )
    bucketed, flat = MC.greeks(KNOCK_OUT, curves), MC.greeks(KNOCK_OUT, am.BlackScholes(100, 0.2, 0.05, 0.02))
    market = bucketed.gradient.model
    sums = market.vol.vols.sum(), market.rate.rates.sum(), market.dividend_yield.rates.sum()
    assert sums == pytest.approx((flat.vega, flat.rho, flat.gradient.model.dividend_yield), rel=1e-3)
    assert (bucketed.vega, bucketed.rho) == pytest.approx(sums[:2])


def test_a_calendar_arbitrage_is_named():
    with pytest.raises(am.InputError, match=r"calendar arbitrage.* from time 0.5 to 1.* at least 0.212132"):
        am.VolCurve([0.5, 1], [0.3, 0.2])


def test_the_spot_drops_by_a_dividend():
    # Escrowing it would give 1.185930.
    model = paying([182 / 366], [20], rate=0)
    assert pde.one_factor(CALL, model) == pytest.approx(1.6877, abs=2e-4)
    pde.assert_matches(MC, CALL, model, ["spot", "vol", "rate", "amounts", "times", "maturity"])


@pytest.mark.parametrize(
    ("product", "times"),
    [
        (CALL, [0.5, 1]),
        (CALL, [0.5, 1.5]),
        (KNOCK_OUT.replace(maturity=1, monitoring=4), [0.5, 1]),
        (KNOCK_OUT.replace(monitoring="continuous"), [0.3, 0.6]),
        (KNOCK_OUT.replace(monitoring="continuous", maturity=1, barrier=96), [0.002, 0.999]),
        pytest.param(am.Barrier("call", 100, 1, 125, "up-out", "continuous"), [0.5, 1], marks=pytest.mark.slow),
    ],
)
def test_dividends_on_between_and_after_dates(product, times):
    pde.assert_matches(MC, product, paying(times, [3, 2]), ["spot", "vol", "rate", "amounts"])


def test_a_dividend_at_maturity_can_knock_out():
    def truth(amount):
        def paid(x):
            density = stats.norm.pdf(x, 0.01, 0.2) * -math.expm1(-2 * math.log(0.9) * (math.log(0.9) - x) / 0.04)
            return (110 + amount - 100 * math.exp(x)) * density

        return math.exp(-0.03) * integrate.quad(paid, *np.log([0.9 + amount / 100, 1.1 + amount / 100]))[0]

    risk = MC.greeks(am.Barrier("put", 110, 1, 90, "down-out", "continuous"), paying([1], [3]))
    assert_figures(risk, price=truth(3))
    slope, error = (each.gradient.model.dividends.amounts for each in (risk, risk.stderr))
    assert_within(slope, (truth(3.001) - truth(2.999)) / 0.002, error)


@pytest.mark.parametrize(("times", "amounts", "spot"), [([], [], 100), ([2], [5], 100), ([0], [5], 95)])
def test_dividends_outside_the_life(times, amounts, spot):
    truth = am.Analytic().greeks(CALL, am.BlackScholes(spot, 0.2, 0.03))
    assert_figures(MC.greeks(CALL, paying(times, amounts)), price=truth.price, delta=truth.delta, vega=truth.vega)


def test_a_dividend_takes_no_more_than_the_spot():
    # What is left is a call on the spot, struck at the dividend.
    truth = am.Analytic().greeks(am.European("call", 130, 0.5), am.BlackScholes(100, 0.2, 0.03))
    risk = MC.greeks(CALL.replace(strike=0), paying([0.5], [130]))
    assert_figures(risk, price=truth.price, delta=truth.delta, vega=truth.vega, rho=truth.rho)
    nothing = MC.greeks(CALL.replace(strike=0), paying([0.3, 0.6], [1e4, 1]))
    assert np.abs(all_figures(nothing)[[0, *range(2, 11)]]).max() < 1e-8


def test_bump_agrees_with_the_adjoint():
    mc = MC.replace(sampler="pseudo", paths=2**15)
    model = CURVES.replace(dividends=am.CashDividends([0.4, 0.9], [2, 3]))
    product = CALL.replace(maturity=1.3)
    assert_same_draws(mc.bump(product, model), mc.greeks(product, model), 0.3)


def test_new_numbers_and_more_dividends_do_not_recompile(compilations):
    MC.greeks(CALL, paying([0.5], [1])), MC.greeks(CALL, CURVES)
    compilations.clear()
    MC.greeks(CALL, paying([0.1, 0.4, 0.7], [1, 2, 3])), MC.greeks(CALL, STILL)
    assert not compilations


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: am.ZeroCurve([1, 2], [0.01]), "one entry for each of the 2 times"),
        (lambda: am.ZeroCurve([2, 1], [0.01, 0.02]), "sort the list"),
        (lambda: am.ZeroCurve([1], [5]), "write 5% as 0.05"),
        (lambda: am.VolCurve([0, 1], [0.2, 0.2]), "above 0"),
        (lambda: am.CashDividends(4, [1] * 4), "a list of times"),
        (lambda: am.CashDividends([0.5], [-1]), "at least 0"),
        (lambda: paying([0.5], [[1, 2]]), "a list of numbers"),
        (lambda: CURVES.replace(dividends=[(0.5, 1)]), "a CashDividends"),
        (lambda: CURVES.replace(rate=CURVES.vol), "a ZeroCurve"),
    ],
)
def test_bad_inputs_are_refused(build, message):
    with pytest.raises(am.InputError, match=message):
        build()
