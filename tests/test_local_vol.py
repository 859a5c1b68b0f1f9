"""Local vol against finite differences and Black-Scholes."""

import jax
import numpy as np
import pde
import pytest
from scipy import optimize
from support import PATHS, assert_figures, assert_same_draws

import aadmc as am

MC = am.MonteCarlo(PATHS, seed=1)
CALL = am.European("call", 100, 1)
KNOCK_OUT = am.Barrier("call", 100, 1, 90, "down-out", 12)
VOLS = np.array([[0.35, 0.28, 0.2, 0.17], [0.33, 0.25, 0.21, 0.18], [0.3, 0.26, 0.22, 0.2]])
# The spot is on a node, and the times are among the products' dates.
SKEW = am.LocalVol(100, 0.03, [0, 0.5, 1], [70, 85, 100, 120], VOLS, 0.01)
SHARP = [
    am.Digital("call", 105, 1),
    KNOCK_OUT.replace(monitoring="continuous"),
    pytest.param(am.Barrier("call", 100, 1, 130, "up-out", "continuous"), marks=pytest.mark.slow),
]
RISKS = ["spot", "vols", "rate", "maturity"]


@pytest.mark.parametrize("product", [CALL, KNOCK_OUT])
def test_every_greek_matches_the_grid(product):
    pde.assert_matches(MC, product, SKEW, [*RISKS, "strike", "dividend_yield", "times", "spots"])


@pytest.mark.parametrize("product", SHARP)
def test_sharp_payoffs(product):
    pde.assert_matches(MC, product, SKEW, ["spot", "rate", "maturity", "strike", "barrier"])
    up, down = (pde.one_factor(product, SKEW.replace(vols=VOLS + shift)) for shift in (1e-4, -1e-4))
    assert_figures(MC.greeks(product, SKEW), vega=(up - down) / 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("product", SHARP)
def test_node_vegas_of_sharp_payoffs_converge(product):
    # A step blurs vega between the nodes next to a jump, by up to 5 standard errors at the default length.
    pde.assert_matches(MC.replace(steps_per_year=1000), product, SKEW, ["vols"])


@pytest.mark.parametrize(
    ("spot", "maturity", "vols"),
    [
        (135, 0.8, VOLS),
        (60, 0.8, VOLS),
        (120, 0.5, VOLS),
        (103, 2, VOLS),
        (100, 1, VOLS * [0, 1, 1, 1]),
        (100, 1, VOLS * [[0], [1], [1]]),
    ],
)
def test_beyond_the_grid_on_its_edge_and_with_zero_vols(spot, maturity, vols):
    pde.assert_matches(
        MC, am.European("call", spot, maturity), SKEW.replace(spot=spot, vols=vols), ["spot", "maturity"]
    )


def test_a_fine_flat_grid_has_the_right_node_vegas():
    model = am.LocalVol(100, 0.03, [0, 1], 100 * np.exp(0.05 * np.arange(-7, 8)), np.full((2, 15), 0.2))
    pde.assert_matches(MC, CALL, model, ["vols"])


@pytest.mark.parametrize("grid", [([0, 0.5, 1], [70, 85, 100, 120]), ([0.5], [90])])
def test_a_flat_grid_is_black_scholes(grid):
    model = am.LocalVol(100, 0.05, *grid, np.full([len(axis) for axis in grid], 0.2), 0.0)
    risk = MC.greeks(CALL, model)
    assert_figures(risk, price=10.450584, delta=0.636831, vega=37.52403, rho=53.23248)
    assert risk.vega == pytest.approx(risk.gradient.model.vols.sum())


@pytest.mark.slow
@pytest.mark.parametrize("model", [SKEW.replace(times=[0], vols=VOLS[:1]), SKEW.replace(spots=[90], vols=VOLS[:, :1])])
def test_one_row_or_one_column(model):
    pde.assert_matches(MC, CALL, model, RISKS)


@pytest.mark.parametrize("maturity", [0, 1])
def test_with_no_variance_the_spot_follows_the_forward(maturity):
    risk = MC.greeks(am.European("call", 90, maturity), SKEW.replace(vols=VOLS * (maturity == 0)))
    asset, cash = np.exp(-0.01 * maturity), np.exp(-0.03 * maturity)
    assert_figures(risk, slack=1e-4, price=100 * asset - 90 * cash, delta=asset, vega=0)


def test_a_grid_fitted_to_three_quotes_reprices_them():
    calls = [am.European("call", strike, 1) for strike in (80, 100, 120)]
    markets = [am.BlackScholes(100, vol, 0) for vol in (0.24, 0.2, 0.18)]
    quotes = [float(am.Analytic().price(*pair)) for pair in zip(calls, markets, strict=True)]

    def model(vols):
        return am.LocalVol(100, 0, [0], [80, 100, 120], [vols])

    fit = optimize.root(lambda x: np.subtract([pde.one_factor(call, model(x)) for call in calls], quotes), [0.2] * 3)
    for call, quote in zip(calls, quotes, strict=True):
        assert_figures(MC.greeks(call, model(fit.x)), price=quote)


@pytest.mark.slow
def test_curves_and_dividends():
    model = SKEW.replace(rate=am.ZeroCurve([0.5, 1.5], [0.01, 0.05]), dividends=am.CashDividends([0.5, 0.7], [2, 3]))
    pde.assert_matches(MC, KNOCK_OUT, model, ["spot", "vols", "rates", "amounts"])


@pytest.mark.slow
def test_bump_agrees_with_the_adjoint():
    mc, model = MC.replace(paths=2**15, dtype="float64"), SKEW.replace(spot=103)
    assert_same_draws(mc.bump(CALL.replace(maturity=0.8), model), mc.greeks(CALL.replace(maturity=0.8), model), 0.5)


@pytest.mark.slow
def test_jit_of_grad():
    product, model = jax.jit(jax.grad(MC.price, argnums=(0, 1)))(CALL, SKEW)
    risk = MC.greeks(CALL, SKEW)
    assert_figures(risk, errors=0.1, delta=model.spot, vega=model.vols.sum())
    assert product.maturity == pytest.approx(risk.gradient.product.maturity, rel=1e-3)


def test_new_numbers_do_not_recompile(compilations):
    MC.greeks(CALL, SKEW)
    compilations.clear()
    MC.greeks(CALL.replace(maturity=0.7), SKEW.replace(times=[0.1, 0.2, 3], spots=[50, 90, 95, 200], vols=0.9 * VOLS))
    assert not compilations


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vols": [[0.2] * 4, [0.2] * 3, [0.2] * 4]}, "rows of equal length"),
        ({"vols": VOLS.T}, r"must be \(3, 4\), as vols\[time, spot\]"),
        ({"vols": 100 * VOLS}, "write 20% as 0.2"),
        ({"spots": [70, 100, 85, 120]}, "sort the list"),
        ({"spots": [70, 100, 100.001, 120]}, "drop one of them"),
        ({"spots": [[70, 85, 100, 120]] * 2}, "a row for each asset"),
        ({"spot": [100, 90], "correlation": 0}, r"vols\[asset, time, spot\]"),
    ],
)
def test_bad_grids_are_refused(changes, message):
    with pytest.raises(am.InputError, match=message):
        SKEW.replace(**changes)
