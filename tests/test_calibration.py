import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import aadmc as am
from benchmarks import dax
from examples.own_model import ShiftedLognormal

FLAT = am.BlackScholes(100, 0.3, 0.05)
CURVE = FLAT.replace(vol=am.VolCurve([0.5, 1, 2], [0.3, 0.3, 0.3]))
DAX_HESTON = am.Heston(dax.SPOT, dax.rate(), v0=0.1, kappa=1.0, theta=0.1, xi=0.5, rho=-0.5)
TWO_VOLS = am.VolQuotes([1, 2], [100, 100], [0.2, 0.26])


def black_call(forward, strike, deviation):
    upper = np.log(forward / strike) / deviation + deviation / 2
    return forward * norm.cdf(upper) - strike * norm.cdf(upper - deviation)


def black_vol(payoff, forward, strike, maturity):
    return brentq(lambda vol: black_call(forward, strike, vol * maturity**0.5) - payoff, 0.01, 2, xtol=1e-14)


def at_the_money(*vols):
    return am.VolQuotes([0.5, 1, 2], [100] * 3, vols)


def squared_points(fit):
    return 1e4 * (fit.residuals**2).sum()


def test_heston_reaches_the_published_dax_fit_from_scattered_starts():
    # 177.2 is Sepp's figure, as quoted in QuantLib's tests.
    random, quotes = np.random.default_rng(6), dax.quotes(whole_weeks=True)
    for _ in range(10):
        v0, kappa, theta, xi = np.exp(random.uniform(np.log([0.005, 0.1, 0.005, 0.05]), np.log([0.6, 20, 0.6, 4])))
        start = DAX_HESTON.replace(v0=v0, kappa=kappa, theta=theta, xi=xi, rho=random.uniform(-0.95, 0.6))
        fit = am.calibrate(start, quotes)
        assert fit.converged and squared_points(fit) == pytest.approx(177.2, abs=0.05)
    assert 2 * fit.model.kappa * fit.model.theta < fit.model.xi**2
    assert (fit.model.spot, fit.model.rate, fit.active_bounds) == (dax.SPOT, dax.rate(), {})
    assert not jax.config.jax_enable_x64


def test_other_quotes_in_any_order_do_not_recompile(compilations):
    whole = am.calibrate(DAX_HESTON, dax.quotes())
    assert squared_points(whole) == pytest.approx(181.5, abs=0.05)
    compilations.clear()
    # Ragged, shuffled, and with more strikes to some expiries than one row holds.
    chosen, quotes = np.random.default_rng(0).integers(0, 104, 150), dax.quotes()
    exact = quotes.vols + whole.residuals
    fit = am.calibrate(DAX_HESTON, am.VolQuotes(quotes.maturities[chosen], quotes.strikes[chosen], exact[chosen]))
    assert fit.converged and fit.parameters == pytest.approx(whole.parameters, rel=1e-6)
    assert not compilations


def test_a_fixed_parameter_and_a_bound_that_holds_give_the_same_fit():
    bounded = am.calibrate(DAX_HESTON, dax.quotes(), bounds={"kappa": (None, 5)})
    fixed = am.calibrate(DAX_HESTON.replace(kappa=5.0), dax.quotes(), fixed="kappa")
    assert bounded.converged and bounded.model.kappa == fixed.model.kappa == 5
    assert (bounded.active_bounds, fixed.active_bounds) == ({"kappa": "upper"}, {})
    assert bounded.residuals == pytest.approx(fixed.residuals, abs=1e-5)
    assert "at its upper bound" in repr(bounded)


def test_a_warm_start_keeps_the_new_market():
    first = am.calibrate(DAX_HESTON, dax.quotes())
    assert am.calibrate(first, dax.quotes(), iterations=0).converged
    moved = am.calibrate(DAX_HESTON.replace(spot=4470.0), dax.quotes(), start=first, iterations=0)
    assert moved.model == first.model.replace(spot=4470.0)


def test_a_flat_vol_is_the_weighted_mean():
    fit = am.calibrate(FLAT, TWO_VOLS, weights=[2, 1])
    assert fit.converged and fit.model.vol == pytest.approx(0.22, abs=1e-6)
    assert fit.residuals == pytest.approx([0.02, -0.04], abs=1e-6)
    assert am.calibrate(FLAT.replace(vol=0.0), TWO_VOLS, weights=[0, 1]).model.vol == pytest.approx(0.26)


def test_a_term_structure_is_recovered():
    fit = am.calibrate(CURVE, at_the_money(0.25, 0.2, 0.22))
    assert fit.converged and fit.model.vol.vols == pytest.approx([0.25, 0.2, 0.22], abs=1e-9)
    assert fit.model.vol.times.tolist() == [0.5, 1, 2]


def test_a_term_structure_stops_at_calendar_arbitrage():
    fit = am.calibrate(CURVE, at_the_money(0.3, 0.2, 0.25))
    first = (0.3 + 0.2 * 0.5**0.5) / 1.5
    assert fit.converged and fit.active_bounds == {"vol.vols[1]": "calendar"}
    assert fit.model.vol.vols == pytest.approx([first, first * 0.5**0.5, 0.25], abs=1e-6)


def test_a_fixed_pillar_holds_back_those_before_it():
    fit = am.calibrate(CURVE, at_the_money(0.3, 0.5, 0.2), fixed="vol.vols[2]", bounds={"vol": (0.1, [0.25, 1, 1])})
    assert fit.converged and fit.active_bounds == {"vol.vols[0]": "upper", "vol.vols[1]": "calendar"}
    assert fit.model.vol.vols == pytest.approx([0.25, 0.3 * 2**0.5, 0.3])


@pytest.mark.parametrize(
    "optimizer", [optax.adam(0.05), pytest.param(optax.lbfgs(), marks=pytest.mark.slow)], ids=["adam", "lbfgs"]
)
def test_optax_finds_the_same_minimum(optimizer):
    fit = am.calibrate(CURVE, at_the_money(0.25, 0.22, 0.3), optimizer=optimizer, bounds={"vol.vols[2]": (0, 0.28)})
    assert fit.converged and fit.active_bounds == {"vol.vols[2]": "upper"}
    assert fit.model.vol.vols == pytest.approx([0.25, 0.22, 0.28], abs=5e-5)


def test_prices_of_several_products_fit_the_vol_and_the_yield():
    forward, discount = 100 * np.exp(0.05 - 0.02), np.exp(-0.05)
    calls = discount * black_call(forward, np.array([90, 110]), 0.2)
    digital = discount * norm.cdf(np.log(forward / 100) / 0.2 - 0.1)
    prices = [digital, calls[0] - discount * (forward - 90), calls[1]]
    quotes = am.PriceQuotes([am.Digital("call", 100, 1), am.European(["put", "call"], [90, 110], 1)], prices)
    fit = am.calibrate(FLAT, quotes, free=["vol", "dividend_yield"])
    assert fit.converged and fit.parameters == pytest.approx({"vol": 0.2, "dividend_yield": 0.02}, abs=1e-8)


def test_americans_are_fitted_on_a_tree():
    # QuantLib's integral-equation engine gives these at a vol of 0.2.
    from benchmarks.peers.quantlib_options import Contract, integral_equation

    prices = [integral_equation(Contract("put", 100, strike, 365, 0.2, 0.05))["price"] for strike in (95, 105)]
    fit = am.calibrate(FLAT, am.PriceQuotes(am.American("put", [95, 105], 1), prices))
    assert fit.converged and "tree" in fit.method and fit.model.vol == pytest.approx(0.2, abs=1e-4)


def shifted_quotes(vol, shift):
    maturities, strikes = (each.ravel() for each in np.meshgrid([0.5, 1.0], [80.0, 100.0, 120.0]))
    growth = np.exp(0.03 * maturities)
    payoffs = black_call((100 + shift) * growth, strikes + shift * growth, vol * maturities**0.5)
    return am.VolQuotes(maturities, strikes, list(map(black_vol, payoffs, 100 * growth, strikes, maturities)))


def test_a_model_of_your_own_is_recovered_by_simulation():
    fit = am.calibrate(ShiftedLognormal(spot=100, rate=0.03, vol=0.3, shift=10), shifted_quotes(0.12, 80))
    assert fit.converged and "simulation" in fit.method
    assert fit.parameters == pytest.approx({"vol": 0.12, "shift": 80}, rel=0.01)
    assert (np.abs(fit.residuals) < 4 * fit.stderr.max()).all()


@pytest.mark.slow
def test_heston_is_recovered_by_simulation_alone():
    truth = am.Heston(100, 0.02, v0=0.04, kappa=2.0, theta=0.07, xi=0.5, rho=-0.6)
    maturities, strikes = (each.ravel() for each in np.meshgrid([0.25, 1.0, 2.0], [80.0, 90.0, 100.0, 110.0, 120.0]))
    options = am.European("call", strikes, maturities)
    vols = am.implied_vol(am.Analytic().price(options, truth), options, am.BlackScholes(100, 0.2, 0.02))
    start = truth.replace(v0=0.08, kappa=1.0, theta=0.04, xi=0.3, rho=-0.2)
    fit = am.calibrate(start, am.VolQuotes(maturities, strikes, vols), engine=am.MonteCarlo(100_000))
    assert fit.converged, fit
    for name, tolerance in {"v0": 0.002, "kappa": 0.4, "theta": 0.003, "xi": 0.06, "rho": 0.04}.items():
        assert fit.parameters[name] == pytest.approx(getattr(truth, name), abs=tolerance)


@pytest.mark.slow
def test_a_barrier_with_dates_is_fitted_by_simulation():
    # Its price at a vol of 0.2 is by quadrature.
    barrier = am.Barrier("call", 100, 1.0, barrier=95, knock="down-out", monitoring=12)
    quotes = am.PriceQuotes([barrier, am.European("call", 100, 1)], [7.830854, 10.450584])
    fit = am.calibrate(FLAT, quotes, free=["vol", "dividend_yield"])
    assert fit.converged and fit.method == "simulation of 131,072 paths and closed form"
    assert fit.parameters == pytest.approx({"vol": 0.2, "dividend_yield": 0.0}, abs=1e-3)


@pytest.mark.slow
def test_a_correlation_is_fitted_to_an_exchange_option():
    # Margrabe's formula: the ratio of the spots has a vol of sqrt(0.2**2 + 0.3**2 - 2 * 0.6 * 0.2 * 0.3).
    quotes = am.PriceQuotes(am.Basket("call", 0, 1, weights=[1, -1]), [black_call(100, 100, 0.058**0.5)])
    fit = am.calibrate(am.BlackScholes([100, 100], [0.2, 0.3], 0.05, correlation=-0.5), quotes, free="correlation")
    assert fit.converged and fit.model.correlation == pytest.approx(0.6, abs=0.002)


@pytest.mark.slow
def test_vols_are_read_against_the_forward_net_of_cash_dividends():
    # A dividend paid at once leaves a lognormal spot, whose implied vol is its own.
    market = FLAT.replace(dividends=am.CashDividends([1e-4], [20.0]))
    fit = am.calibrate(market, am.VolQuotes([1, 2], [90, 100], [0.2, 0.2]))
    assert fit.converged and "tree" in fit.method and fit.model.vol == pytest.approx(0.2, abs=3e-4)


@pytest.mark.slow
def test_a_local_vol_is_fitted_on_its_own_grid_to_americans():
    from benchmarks.peers.quantlib_options import Contract, integral_equation

    prices = [integral_equation(Contract("put", 100, strike, 365, 0.2, 0.05))["price"] for strike in (85, 100, 110)]
    start = am.LocalVol(100, 0.05, times=[0], spots=[80, 120], vols=[[0.35, 0.15]])
    fit = am.calibrate(
        start, am.PriceQuotes(am.American("put", [85, 100, 110], 1), prices), engine=am.MonteCarlo(30_000)
    )
    assert fit.converged, fit
    assert fit.model.spots.tolist() == [80, 120] and fit.model.vols == pytest.approx(0.2, abs=0.01)


def test_local_vol_needs_no_grid_and_names_arbitrage():
    quotes = am.VolQuotes([1, 1, 1], [80, 100, 120], [0.24, 0.2, 0.18])
    fit = am.local_vol(quotes, 100, 0.0)
    assert fit.converged and fit.rms < 1e-4 and not fit.arbitrage
    assert am.calibrate(am.LocalVol(100, 0.0, [0], [100], [[0.5]]), quotes).model == fit.model
    real = am.local_vol(dax.quotes(), dax.SPOT, dax.rate())
    assert real.converged and real.arbitrage and real.arbitrage[0] in repr(real)


def test_a_failed_fit_says_so():
    short = am.calibrate(DAX_HESTON, dax.quotes(), iterations=2)
    assert not short.converged and "limit of 2 iterations" in short.reason and "NOT converged" in repr(short)
    assert not am.calibrate(CURVE, at_the_money(0.25, 0.2, 0.22), optimizer=optax.sgd(1e-9), iterations=5).converged
    # So far out of the money, the price has no slope to follow.
    quotes = am.PriceQuotes(am.European("call", 200, 0.1), [1.0])
    stuck = am.calibrate(FLAT.replace(vol=0.05), quotes, free=["vol", "dividend_yield"])
    assert not stuck.converged and "quote 0 (European call, maturity 0.1, strike 200)" in stuck.reason


def test_a_price_too_small_to_give_a_vol_is_no_residual():
    quotes = am.VolQuotes([1, 1, 0.01], [4000, 4500, 9000], [0.3, 0.27, 0.25])
    fit = am.calibrate(DAX_HESTON, quotes)
    assert not fit.converged and "quote 2 (maturity 0.01, strike 9000)" in fit.reason
    fit = am.calibrate(DAX_HESTON, quotes, weights=[1, 1, 0])
    assert fit.converged and np.isnan(fit.residuals).tolist() == [False, False, True] and fit.rms < 1e-6


def test_the_plot_has_a_smile_for_each_expiry():
    import matplotlib

    matplotlib.use("agg")
    fit = am.calibrate(DAX_HESTON, dax.quotes())
    panels = fit.plot().axes
    quoted, fitted = (line.get_ydata() for line in panels[2].lines)
    assert len(panels) == 8 and quoted == pytest.approx(100 * dax.VOLS[:, 2])
    assert fitted - quoted == pytest.approx(100 * fit.residuals[2::8])


def test_importing_starts_no_optional_package_and_no_back_end():
    script = "import sys, jax, aadmc; assert not {'optax', 'matplotlib'} & set(sys.modules)"
    # JAX refuses this once a back end has started.
    script += "; jax.config.update('jax_num_cpu_devices', 2)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def priced(product, price):
    return lambda: am.calibrate(FLAT, am.PriceQuotes([am.European("call", 100, 1), product], [10, price]))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: am.VolQuotes([], [], []), "must not be empty"),
        (lambda: at_the_money(0.2, np.nan, 0.2), r"vol of quote 1 \(maturity 1, strike 100\) is nan"),
        (lambda: at_the_money(0.2, 0.2, -0.2), r"vol of quote 2 \(maturity 2, strike 100\) is -0.2"),
        (lambda: at_the_money(20, 0.2, 0.2), "quote 0.*write 20% as 0.2"),
        (lambda: am.VolQuotes([1, 0], [100, 100], [0.2, 0.2]), r"maturities\[1\]"),
        (lambda: am.PriceQuotes([], []), "must be from 1"),
        (lambda: am.PriceQuotes([FLAT], [1]), "must be a product"),
        (lambda: am.PriceQuotes(am.American("put", [90, 100], 1), [1]), "each of the 2 products"),
        (priced(am.American("put", 90, 1), np.nan), r"quote 1 \(American put, maturity 1, strike 90\) is nan"),
        (priced(am.European("call", 90, 1), 14), "quote 1.*less than 14.389"),
        (priced(am.European("put", 90, 1), 86), "quote 1.*more than 85.61"),
        (priced(am.American("put", 120, 1), 19), "quote 1.*less than 20"),
        (priced(am.Digital("put", 90, 1), 0.96), "quote 1.*more than 0.951"),
        (priced(am.Barrier("put", 90, 1, 80, "down-out", 12), -0.1), "quote 1.*less than 0"),
        (lambda: am.calibrate(TWO_VOLS, FLAT), "comes before the quotes"),
        (lambda: am.calibrate(FLAT, [0.2]), "must be VolQuotes"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, weights=[1]), "each of the 2 quotes"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, weights=[1, -1]), r"weights\[1\]"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, weights=[0, 0]), "at least one"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, fixed="sigma"), "numbers are spot, vol, rate"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, fixed="vol"), "a fit needs one"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, free="rate"), "use PriceQuotes"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, bounds={"vol": (0.3, 0.2)}), "at least 0.3 and at most 0.2"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, bounds={"vol": 0.3}), r"\(low, high\)"),
        (lambda: am.calibrate(CURVE, TWO_VOLS, bounds={"vol": ([0.9, 0, 0], [1, 0.2, 1])}), "calendar arbitrage"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, start=DAX_HESTON), "same class"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, start=CURVE), "vol is missing"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, optimizer="adam"), "from optax"),
        (lambda: am.calibrate(FLAT, TWO_VOLS, engine="mc"), "must be an engine"),
        (lambda: am.calibrate(am.BlackScholes([1, 2], 0.2, 0, correlation=0.5), TWO_VOLS), "one asset"),
        (lambda: am.calibrate(am.LocalVol(100, 0, [0], [100], [[0.2]]), TWO_VOLS, fixed="vols"), "engine=MonteCarlo"),
        (lambda: jax.grad(lambda spot: am.calibrate(FLAT.replace(spot=spot), TWO_VOLS).rms)(100.0), "plain numbers"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(am.InputError, match=message):
        attempt()


def test_a_weight_of_zero_leaves_out_even_an_impossible_price():
    quotes = am.PriceQuotes(am.European("call", [100, 90], 1), [10.450584, 1.0])
    assert am.calibrate(am.BlackScholes(100, 0.3, 0.05), quotes, weights=[1, 0]).model.vol == pytest.approx(
        0.2, abs=1e-6
    )
