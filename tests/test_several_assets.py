"""Correlated assets under Black-Scholes and local vol, against closed forms."""

import math

import jax
import numpy as np
import pde
import pytest
import QuantLib as ql
from support import PATHS, assert_figures, assert_within

import aadmc as am

MC = am.MonteCarlo(PATHS, seed=1)
EXCHANGE = am.Basket("call", 0, 1.0, weights=[1, -1])
PAIR = am.BlackScholes([100, 95], [0.2, 0.3], 0.05, [0.01, 0.03], correlation=0.4)
# The third asset is not in the payoff.
EXCHANGE_OF_THREE = EXCHANGE.replace(weights=[1, -1, 0])


def matrix(first, second, third):
    return [[1, first, second], [first, 1, third], [second, third, 1]]


def three(correlation):
    return am.BlackScholes([100, 95, 50], [0.2, 0.3, 0.25], 0.05, [0.01, 0.03, 0], correlation)


def margrabe(correlation, vols=(0.2, 0.3), yields=(0.01, 0.03)):
    """The figures of the option to swap 95 for 100: a call with the second asset as cash."""
    first, second = vols
    vol = math.sqrt(first**2 + second**2 - 2 * correlation * first * second)
    call = am.Analytic().greeks(am.European("call", 95, 1), am.BlackScholes(100, vol, yields[1], yields[0]))
    return {
        "price": call.price,
        "delta": np.array([call.delta, call.gradient.product.strike]),
        "vega": call.vega / vol * np.array([first - correlation * second, second - correlation * first]),
        "cega": -call.vega * first * second / vol,
    }


def stulz(product, inputs):
    today, days = ql.Settings.instance().evaluationDate, ql.Actual365Fixed()

    def process(spot, vol, dividend_yield):
        curves = (ql.YieldTermStructureHandle(ql.FlatForward(today, r, days)) for r in (dividend_yield, 0.05))
        flat = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), vol, days))
        return ql.BlackScholesMertonProcess(ql.QuoteHandle(ql.SimpleQuote(spot)), *curves, flat)

    vanilla = ql.PlainVanillaPayoff(ql.Option.Call if product.kind == "call" else ql.Option.Put, product.strike)
    payoff = (ql.MaxBasketPayoff if product.on == "best" else ql.MinBasketPayoff)(vanilla)
    option = ql.BasketOption(payoff, ql.EuropeanExercise(today + 365))
    option.setPricingEngine(ql.StulzEngine(*map(process, inputs[:2], inputs[2:4], (0.01, 0.03)), inputs[4]))
    return option.NPV()


@pytest.mark.parametrize("correlation", [0.4, -0.9, 0, 0.999, 1, -1])
def test_margrabe(correlation):
    assert_figures(MC.greeks(EXCHANGE, PAIR.replace(correlation=correlation)), **margrabe(correlation))


@pytest.mark.parametrize("product", [am.Basket("call", 100, 1, "best"), am.Basket("put", 100, 1, "worst")])
def test_stulz(product):
    point = np.array([100, 95, 0.2, 0.3, 0.4])
    slopes = [(stulz(product, point + step) - stulz(product, point - step)) / 2e-3 for step in 1e-3 * np.eye(5)]
    truth = {"price": stulz(product, point), "delta": slopes[:2], "vega": slopes[2:4], "cega": slopes[4]}
    assert_figures(MC.greeks(product, PAIR), **truth)


@pytest.mark.parametrize(
    "entries", [(0.4, 0.2, -0.3), (-0.5, -0.5, -0.5), (1, 0.5, 0.5), (1, 1, 1), (-1, 1, -1), (0.6, 0.8, 0)]
)
def test_correlation_risk_by_pair_even_if_singular(entries):
    risk, truth = MC.greeks(EXCHANGE_OF_THREE, three(matrix(*entries))), margrabe(entries[0])
    by_pair = np.array(matrix(truth["cega"], 0, 0)) - np.eye(3)
    assert_figures(risk, price=truth["price"], delta=[*truth["delta"], 0], vega=[*truth["vega"], 0], cega=by_pair)


def test_one_correlation_is_the_sum_of_the_pairs():
    worst = am.Basket("put", 100, 1, "worst", weights=[1, 1, 2])
    one, pairs = (MC.greeks(worst, three(correlation)) for correlation in (0.3, matrix(0.3, 0.3, 0.3)))
    assert (one.price, one.cega) == pytest.approx((pairs.price, np.triu(pairs.cega).sum()), rel=1e-5)


@pytest.mark.parametrize("correlation", [0.4, 1, -1])
def test_bump_stays_within_the_bounds_of_a_correlation(correlation):
    assert_figures(MC.bump(EXCHANGE, PAIR.replace(correlation=correlation)), **margrabe(correlation))


@pytest.mark.parametrize("entries", [(-0.5, -0.5, -0.5), (1, 0.5, 0.5), (1, 1, 1), (0.6, 0.8, 0)])
def test_bump_of_a_singular_matrix(entries):
    risk, truth = MC.bump(EXCHANGE_OF_THREE, three(matrix(*entries))), margrabe(entries[0])
    by_pair = np.array(matrix(truth["cega"], 0, 0)) - np.eye(3)
    assert_figures(risk, price=truth["price"], delta=[*truth["delta"], 0], cega=by_pair)


def test_lists_mix_curves_and_numbers():
    vols = [am.VolCurve([0.5, 2], [0.2, 0.2]), 0.3]
    model = PAIR.replace(vol=vols, dividend_yield=[0.01, am.ZeroCurve([0.5, 1.5], [0.02, 0.04])])
    assert_figures(MC.greeks(EXCHANGE, model), **margrabe(0.4))


def test_vol_curves_of_different_shapes_keep_their_correlation_step_by_step():
    # All of the first asset's variance comes in the first half, and most of the second's in the second.
    vols = [am.VolCurve([0.5, 1], [0.4, 0.29]), am.VolCurve([0.5, 1], [0.1, 0.3])]

    def truth(product, model):
        first, second = (np.sqrt(np.diff(each.vols**2 * each.times, prepend=0) / 0.5) for each in model.vol)
        rates = first**2 + second**2 - 2 * model.correlation * first * second
        vol = math.sqrt(rates @ [0.5, product.maturity - 0.5] / product.maturity)
        call = am.European("call", 95, product.maturity)
        return float(am.Analytic().price(call, am.BlackScholes(100, vol, 0.03, 0.01)))

    model = PAIR.replace(vol=vols, correlation=0.9)
    pde.assert_matches(MC, EXCHANGE.replace(maturity=0.9), model, ["vols", "maturity", "correlation"], truth)


def test_a_list_of_one_spot_is_one_asset():
    call, model = am.European("call", 100, 1), am.BlackScholes([100], [0.2], 0.05)
    risk = MC.greeks(call, model)
    assert risk.delta.shape == risk.vega.shape == (1,)
    assert_figures(risk, price=10.450584, delta=0.636831, vega=37.52403)


def test_each_asset_has_its_own_cash_dividends():
    model = PAIR.replace(dividends=am.CashDividends([0.25, 0.75], [[4, 0], [0, 3]]))
    risk, call = MC.greeks(am.Basket("call", 90, 1, weights=[0, 1]), model), am.European("call", 90, 1)
    alone = am.BlackScholes(95, 0.3, 0.05, 0.03, dividends=am.CashDividends([0.75], [3]))
    assert_figures(risk, price=pde.one_factor(call, alone))


def local_pair(vols, correlation=0.4):
    return am.LocalVol([100, 95], 0.05, [0, 1], [[80, 100, 125], [70, 90, 110]], vols, [0.01, 0.03], correlation)


@pytest.mark.parametrize("correlation", [0.4, 1])
def test_flat_local_vols_give_margrabe(correlation):
    model = local_pair(np.array([0.2, 0.3])[:, None, None] * np.ones((2, 3)), correlation)
    assert_figures(MC.greeks(EXCHANGE, model), **margrabe(correlation))


def test_each_asset_follows_its_own_local_vol():
    vols = np.array([[[0.3, 0.2, 0.15]] * 2, [[0.4, 0.3, 0.28], [0.35, 0.3, 0.25]]])
    risk = MC.greeks(am.Basket("call", 90, 1, weights=[0, 1]), local_pair(vols))
    alone = am.LocalVol(95, 0.05, [0, 1], [70, 90, 110], vols[1], 0.03)
    price, *slopes = (x for x in pde.figures(pde.one_factor, am.European("call", 90, 1), alone, ["vols"]) if x == x)
    assert_figures(risk, price=price, cega=0)
    assert_within(risk.gradient.model.vols[1].ravel(), slopes, risk.stderr.gradient.model.vols[1].ravel())


@pytest.mark.slow
def test_correlated_skews_need_no_finer_steps():
    model = local_pair(np.array([[[0.3, 0.2, 0.15]] * 2, [[0.4, 0.3, 0.22]] * 2]))
    coarse, fine = MC.greeks(EXCHANGE, model), MC.replace(seed=2, steps_per_year=400).greeks(EXCHANGE, model)
    for name in ("price", "delta", "vega", "cega"):
        spread = np.hypot(getattr(coarse.stderr, name), getattr(fine.stderr, name))
        assert_within(getattr(coarse, name), getattr(fine, name), spread, label=name)


def test_jit_of_grad():
    gradient = jax.jit(jax.grad(MC.price, argnums=(0, 1)))(EXCHANGE, PAIR)
    for got, wanted in zip(*map(jax.tree.leaves, (gradient, MC.greeks(EXCHANGE, PAIR).gradient)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def test_new_numbers_do_not_recompile(compilations):
    MC.greeks(EXCHANGE_OF_THREE, three(matrix(0.1, 0.2, 0.3)))
    compilations.clear()
    MC.greeks(EXCHANGE_OF_THREE, three(matrix(1, 1, 1)).replace(spot=[1, 2, 3]))
    assert not compilations


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"correlation": matrix(0.9, 0.9, -0.9)}, "not positive semi-definite"),
        ({"correlation": -0.6}, "not positive semi-definite"),
        ({"correlation": np.eye(2)}, "3 by 3"),
        ({"correlation": 0.5 * np.eye(3)}, "diagonal must be 1"),
        ({"correlation": np.triu(matrix(0.5, 0, 0))}, r"\[0, 1\] is 0.5, but it must equal entry \[1, 0\]"),
        ({"correlation": [[1, 0, 0], [0, 1], [0, 0, 1]]}, "rows of equal length"),
        ({"vol": [0.2, 0.3]}, "an entry for each spot"),
        ({"dividend_yield": [0, am.ZeroCurve([1], [0])]}, "an entry for each spot"),
        ({"dividends": am.CashDividends([0.5], [1])}, "a column for each asset"),
    ],
)
def test_bad_inputs_are_refused(changes, message):
    with pytest.raises(am.InputError, match=message):
        three(0.2).replace(**changes)
