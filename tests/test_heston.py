"""Heston paths against published tables, the Fourier integral and finite differences."""

import jax
import numpy as np
import pde
import pytest
import QuantLib as ql
from references import HARD_HESTON, LEWIS_HESTON
from support import PATHS, all_figures, assert_figures, assert_same_draws, assert_same_risk, assert_within

import aadmc as am

MC = am.MonteCarlo(PATHS, seed=1)
CALL = am.European("call", 100, 1)
KNOCK_OUT = am.Barrier("call", 100, 1, 92, "down-out", 12)
# Both violate the Feller condition, the second by a factor of 25.
USUAL = am.Heston(100, 0.05, v0=0.04, kappa=1.5, theta=0.04, xi=0.5, rho=-0.7)
HARD = am.Heston(100, 0, v0=0.04, kappa=0.5, theta=0.04, xi=1, rho=-0.9)
RISKS = ["spot", "v0", "kappa", "theta", "xi", "rho"]


def assert_matches_the_integral(product, model, mc=MC):
    risk = mc.greeks(product, model)
    assert_same_risk(risk, am.Analytic().greeks(product, model), slack=1e-4)
    return risk


@pytest.mark.parametrize("row", LEWIS_HESTON)
def test_lewis_table(row):
    model = am.Heston(row.spot, row.rate, row.v0, row.kappa, row.theta, row.xi, row.rho, row.dividend_yield)
    assert_figures(assert_matches_the_integral(am.European("call", row.strike, row.maturity), model), price=row.call)


@pytest.mark.parametrize("row", HARD_HESTON)
def test_hard_table(row):
    model = am.Heston(row.spot, row.rate, row.v0, row.kappa, row.theta, row.xi, row.rho)
    assert_figures(assert_matches_the_integral(am.European("call", row.strike, row.maturity), model), price=row.call)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"xi": 0},
        {"kappa": 0},
        {"kappa": 50},
        {"xi": 0, "kappa": 0},
        {"theta": 0},
        {"v0": 0, "theta": 0},
        {"rho": -1},
        {"rho": 1, "xi": 0.3},
        # Either side of where the step changes its form.
        {"xi": 0.54},
        {"xi": 0.55},
        *({"v0": 0, "xi": xi} for xi in (0, 0.38, 0.43, 0.5, 1)),
    ],
    ids=str,
)
@pytest.mark.parametrize("product", [CALL, am.Digital("call", 103, 1)], ids=["call", "digital"])
def test_edges_of_the_parameters(product, changes):
    assert_matches_the_integral(product, USUAL.replace(**changes))


def test_short_maturities():
    assert_figures(assert_matches_the_integral(CALL.replace(maturity=0.02), USUAL.replace(xi=0.3)), price=1.177516)
    assert_figures(MC.greeks(am.European("call", 90, 0), USUAL), slack=1e-5, price=10, delta=1, vega=0)


@pytest.mark.parametrize("strike", [100, 103, 106])
def test_digitals_at_the_peak_of_the_density(strike):
    assert_matches_the_integral(am.Digital("call", strike, 1), HARD)


@pytest.mark.slow
def test_smoothing_keeps_the_peak_of_the_density_at_many_paths():
    assert_matches_the_integral(am.Digital("call", 103, 1), HARD, MC.replace(paths=2**20))


@pytest.mark.slow
def test_curves():
    curves = {"rate": am.ZeroCurve([0.5, 2], [0.01, 0.06]), "dividend_yield": am.ZeroCurve([0.3, 0.8], [0.04, 0.01])}
    assert_matches_the_integral(CALL.replace(payment=1.2), USUAL.replace(**curves))


@pytest.mark.slow
def test_cash_dividends():
    model = USUAL.replace(xi=0, dividends=am.CashDividends([0.4, 1], [5, 3]))
    assert_figures(
        MC.greeks(CALL, model), price=pde.one_factor(CALL, am.BlackScholes(100, 0.2, 0.05, dividends=model.dividends))
    )


def test_the_grid_agrees_with_quantlib():
    today, days = ql.Settings.instance().evaluationDate, ql.Actual365Fixed()
    curves = [ql.YieldTermStructureHandle(ql.FlatForward(today, rate, days)) for rate in (0.05, 0.0)]
    process = ql.HestonProcess(*curves, ql.QuoteHandle(ql.SimpleQuote(100)), 0.04, 1.5, 0.04, 0.5, -0.7)
    terms = ql.PlainVanillaPayoff(ql.Option.Call, 100), ql.EuropeanExercise(today + 365)
    option = ql.BarrierOption(ql.Barrier.DownOut, 92, 0, *terms)
    option.setPricingEngine(ql.FdHestonBarrierEngine(ql.HestonModel(process), 100, 200, 60))
    assert pde.heston(KNOCK_OUT.replace(monitoring="continuous"), USUAL) == pytest.approx(option.NPV(), abs=0.01)
    assert pde.heston(CALL, HARD) == pytest.approx(4.40338, abs=1e-3)


@pytest.mark.parametrize("monitoring", [pytest.param(12, marks=pytest.mark.slow), "continuous"])
def test_barriers(monitoring):
    pde.assert_matches(MC, KNOCK_OUT.replace(monitoring=monitoring), USUAL, ["spot", "v0", "xi", "rho"], pde.heston)


@pytest.mark.slow
@pytest.mark.parametrize("monitoring", [12, "continuous"])
@pytest.mark.parametrize("model", [USUAL, HARD])
def test_upper_barriers(monitoring, model):
    pde.assert_matches(MC, am.Barrier("call", 95, 1, 115, "up-out", monitoring), model, RISKS, pde.heston)


@pytest.mark.slow
@pytest.mark.parametrize("model", [USUAL, HARD], ids=["usual", "hard"])
@pytest.mark.parametrize("product", [CALL, KNOCK_OUT, am.Asian("call", 100, 1, 12)], ids=["call", "barrier", "asian"])
def test_error_bars_cover_with_feller_violated(product, model):
    # Few paths graze the barrier and still pay, which skews d/drho: under HARD, 2**13 paths cover only 87%.
    paths = 2**16 if product is KNOCK_OUT and model is HARD else 2**13
    runs = [am.MonteCarlo(paths, seed).greeks(product, model) for seed in range(200)]
    values, errors = (np.array([all_figures(each) for each in side]) for side in (runs, [run.stderr for run in runs]))
    if isinstance(product, am.Asian):
        truth = all_figures(am.MonteCarlo(2**20, 200, steps_per_year=192).greeks(product, model))
    elif product is CALL:
        truth = all_figures(am.Analytic().greeks(product, model))
    else:
        truth = pde.figures(pde.heston, product, model, RISKS)
    known = np.isfinite(truth)
    covered = (np.abs(values - truth) <= 1.96 * errors).mean(axis=0)[known]
    # One figure's share is 95% give or take 1.5%, so the mean must be within 91 to 99% and each within 4 errors.
    assert 0.91 <= covered.mean() <= 0.99
    assert_within(covered, 0.95, np.sqrt(0.95 * 0.05 / len(runs)))
    # With an infinite variance, a few runs would have far larger errors than the rest.
    assert np.all(errors.max(axis=0) <= 4 * np.median(errors, axis=0))


def test_bump_agrees_with_the_adjoint():
    mc, smooth = MC.replace(paths=2**15), USUAL.replace(xi=0.3)
    assert_same_draws(mc.bump(CALL, smooth), mc.greeks(CALL, smooth), 0.3)
    hard = mc.bump(CALL, HARD, size=0.03, inputs=["v0", "theta"])
    assert_figures(hard, vega=am.Analytic().greeks(CALL, HARD).vega)


@pytest.mark.slow
def test_jit_of_grad():
    product, model = jax.jit(jax.grad(MC.price, argnums=(0, 1)))(CALL, HARD)
    slopes = np.array(jax.tree.leaves((product, model)))
    truth, risk = am.Analytic().greeks(CALL, HARD), MC.greeks(CALL, HARD)
    assert_within(slopes, all_figures(truth)[1:], all_figures(risk.stderr)[1:])


def test_new_numbers_do_not_recompile(compilations):
    MC.greeks(CALL, USUAL)
    compilations.clear()
    MC.greeks(CALL.replace(maturity=0.5), HARD)
    assert not compilations


def test_bad_inputs_are_refused():
    with pytest.raises(am.InputError, match="Heston rho"):
        USUAL.replace(rho=-70)
    with pytest.raises(am.InputError, match="Heston spot"):
        USUAL.replace(spot=[100, 90])
    with pytest.raises(am.InputError, match="explosive"):
        MC.greeks(CALL.replace(maturity=5), HARD.replace(rho=0.9))
