"""Local vol from quotes, against a backward equation, QuantLib's Black formula and simulation."""

import functools

import jax
import numpy as np
import pde
import pytest
import QuantLib as ql
from scipy import special, stats
from support import PATHS, assert_within

import aadmc as am
from aadmc.calibration.local_vol import period
from aadmc.calibration.local_vol.construction import construct
from benchmarks import dax

MARKET = am.BlackScholes(spot=100, vol=0.2, rate=0.0)
CURVED = am.BlackScholes(100, 0.2, am.ZeroCurve([0.2, 2], [0.02, 0.06]), am.ZeroCurve([0.5, 1], [0.03, 0.01]))
PAYING = MARKET.replace(rate=0.03, dividends=am.CashDividends([0.25, 0.5, 1.2], [2.0, 4.0, 3.0]))
DAX_MARKET = am.BlackScholes(dax.SPOT, 0.2, dax.rate())
THREE = am.VolQuotes([1, 1, 1], [80, 100, 120], [0.24, 0.2, 0.18])
# The first expiry says nothing of the money, and if its vol held there the second would be an arbitrage.
ONE_WING = am.VolQuotes([0.9, 1, 1, 1], [80, 80, 100, 120], [0.25, 0.25, 0.2, 0.18])


def grid(maturities, strikes, vols):
    return am.VolQuotes(*(each.ravel() for each in np.broadcast_arrays(np.c_[maturities], strikes, vols)))


def skewed(maturities, strikes, vol=0.2):
    """Gatheral and Jacquier's SSVI surface, which has no arbitrage."""
    x = 0.6 * np.log(np.divide(strikes, 100)) / (vol * np.sqrt(maturities))
    return am.VolQuotes(maturities, strikes, vol * np.sqrt((1 - 0.6 * x + np.hypot(x - 0.6, 0.8)) / 2))


RAGGED = skewed([1.5, 0.1, 0.5, 0.5, 1.5, 0.1, 0.5, 1.5, 0.1, 0.5], [70, 100, 85, 97, 104, 92, 108, 135, 106, 120])


@functools.cache
def dax_fit():
    return construct(dax.quotes(), DAX_MARKET)


def out_of_the_money(quotes, market):
    return np.where(quotes.strikes < market.spot, "put", "call")


def black_vols(prices, quotes, market):
    def invert(price, kind, strike, maturity):
        discount, kept = (np.exp(-pde._integral(each, maturity)) for each in (market.rate, market.dividend_yield))
        kind, forward = getattr(ql.Option, kind.title()), market.spot * kept / discount
        return ql.blackFormulaImpliedStdDev(kind, strike, forward, price, discount, 0.0, 0.3, 1e-12) / maturity**0.5

    rows = zip(
        np.asarray(prices, float), out_of_the_money(quotes, market), quotes.strikes, quotes.maturities, strict=True
    )
    return np.array([invert(*row) for row in rows])


def backward_prices(quotes, models, **fineness):
    options = map(am.European, out_of_the_money(quotes, models[0]), quotes.strikes, quotes.maturities)
    return np.array([pde.one_factor(*pair, **fineness) for pair in zip(options, models, strict=True)])


def backward_vols(quotes, model, **fineness):
    # The backward equation ends a step on each dividend, so dividends of 0 make it respect the jumps in the vol.
    ends = model.times[1::2]
    stopped = model.replace(dividends=am.CashDividends(ends, np.zeros_like(ends)))
    return black_vols(backward_prices(quotes, [stopped] * len(quotes), **fineness), quotes, model)


def simulated_vols(engine, quotes, model):
    strip = am.European(out_of_the_money(quotes, model), quotes.strikes, quotes.maturities)
    return black_vols(engine.price(strip, model), quotes, model)


def some(quotes, chosen):
    return am.VolQuotes(quotes.maturities[chosen], quotes.strikes[chosen], quotes.vols[chosen])


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    ("quotes", "market", "tolerance"),
    [
        (THREE, MARKET, 3e-5),
        (RAGGED, CURVED, 1e-4),
        (am.VolQuotes([0.7], [110], [0.31]), CURVED, 3e-5),
        (am.VolQuotes([0.1, 0.5, 1, 1.01, 3], [100] * 5, [0.5, 0.3, 0.25, 0.25, 0.2]), CURVED, 1e-4),
        (ONE_WING, MARKET, 5e-4),
    ],
    ids=["three", "ragged", "one quote", "term structure", "one wing"],
)
def test_a_backward_equation_reprices_the_quotes(quotes, market, tolerance):
    built = construct(quotes, market)
    assert built.converged is True and built.arbitrage == []
    errors = backward_vols(quotes, built.model) - quotes.vols
    np.testing.assert_allclose(errors, 0, atol=tolerance)
    np.testing.assert_allclose(built.residuals, errors, atol=3e-5)


def test_with_cash_dividends_a_quote_is_the_price_under_its_own_flat_vol():
    quotes = skewed([0.5] * 3 + [1.2] * 3, [80, 95, 110] * 2)
    built = construct(quotes, PAYING)
    truths = backward_prices(quotes, [PAYING.replace(vol=vol) for vol in quotes.vols])
    np.testing.assert_allclose(backward_prices(quotes, [built.model] * len(quotes)), truths, atol=1e-3)


@pytest.mark.parametrize("market", [MARKET, CURVED, PAYING], ids=["plain", "curves", "dividends"])
def test_flat_quotes_give_a_flat_grid(market):
    built = construct(grid([1 / 365, 0.1, 1, 10], np.arange(50, 151, 10), 0.2), market)
    assert built.converged and not built.arbitrage and not built.is_fitted.all()
    np.testing.assert_allclose(built.model.vols, 0.2, atol=2e-5)
    np.testing.assert_allclose(built.residuals, 0, atol=2e-5)


@pytest.mark.parametrize("vol", [0.02, 0.2, 1.5])
def test_smiles_fit_at_any_level_of_vol_and_stay_tame(vol):
    maturities = np.repeat([0.1, 0.5, 2], 7)
    quotes = skewed(maturities, 100 * np.exp(np.tile(np.linspace(-2, 2, 7), 3) * vol * maturities**0.5), vol)
    built = construct(quotes, MARKET)
    assert built.converged and np.abs(built.residuals).max() < 3e-4 * vol
    assert vol / 2 < built.model.vols.min() < built.model.vols.max() < 3 * vol


def test_the_order_of_the_quotes_does_not_matter():
    order = np.random.default_rng(0).permutation(len(RAGGED))
    built, shuffled = construct(RAGGED, CURVED), construct(some(RAGGED, order), CURVED)
    np.testing.assert_allclose(shuffled.model.vols, built.model.vols, rtol=1e-7)
    np.testing.assert_allclose(shuffled.residuals, built.residuals[order], atol=1e-9)


def test_repeated_quotes_are_fitted_at_their_weighted_mean():
    quotes = am.VolQuotes([1, 1, 1 + 1e-9, 1], [100, 100, 90, 90], [0.2, 0.24, 0.23, 0.23])
    built = construct(quotes, MARKET, weights=[3, 1, 1, 1])
    np.testing.assert_allclose(built.residuals, [0.01, -0.03, 0, 0], atol=1e-5)
    assert built.converged and len(built.arbitrage) == 1
    assert quotes.name_of(0) in built.arbitrage[0] and quotes.name_of(1) in built.arbitrage[0]


def test_a_quote_of_no_weight_is_priced_but_not_fitted():
    quotes = am.VolQuotes([0.5, 1, 1, 2], [100, 90, 100, 100], [0.9, 0.9, 0.2, 0.1])
    built = construct(quotes, MARKET, weights=[0, 0, 1, 0])
    np.testing.assert_allclose(built.residuals, 0.2 - quotes.vols, atol=1e-4)
    np.testing.assert_allclose(built.pull_back(np.ones_like(built.model.vols)), [0, 0, 2, 0], atol=1e-4)


def test_dense_noisy_quotes_are_smoothed():
    random, maturities = np.random.default_rng(0), np.repeat([0.02, 0.1, 0.25, 1], 150)
    truth = skewed(maturities, 100 * np.exp(random.uniform(-3, 2, 600) * 0.2 * maturities**0.5))
    quotes = truth.replace(vols=truth.vols + random.normal(0, 0.003, 600))
    built = construct(quotes, MARKET)
    assert built.converged and built.arbitrage
    assert rms(quotes.vols + built.residuals - truth.vols) < 0.001


def test_the_dax_fit_is_close_and_its_residuals_are_true():
    built, chosen = dax_fit(), np.arange(0, 104, 9)
    assert built.converged and rms(built.residuals) < 0.0015
    quotes = some(dax.quotes(), chosen)
    errors = backward_vols(quotes, built.model, nodes=1200, steps=200) - quotes.vols
    np.testing.assert_allclose(built.residuals[chosen], errors, atol=1e-4)


def test_exactly_the_dax_butterflies_of_negative_price_are_named():
    quotes, maturities = dax.quotes(), dax.DAYS / 365
    forwards = dax.SPOT * np.exp(dax.ZERO_RATES * maturities)
    calls = np.vectorize(functools.partial(ql.blackFormula, ql.Option.Call), [float])(
        dax.STRIKES[:, None], forwards, dax.VOLS * maturities**0.5
    )
    bends = np.diff(np.diff(calls, axis=0) / np.diff(dax.STRIKES)[:, None], axis=0)
    dear = np.flatnonzero(np.pad(bends, ((1, 1), (0, 0))) < 0)
    assert len(dear) == len(dax_fit().arbitrage) > 0
    assert all(f"butterfly arbitrage: {quotes.name_of(at)}" in " ".join(dax_fit().arbitrage) for at in dear)


@pytest.mark.parametrize(
    ("quotes", "market", "message"),
    [
        (grid([0.5, 1], 100, [[0.3], [0.2]]), MARKET, r"calendar arbitrage: quote 1 .* quote 0 .* at least 0.2121"),
        (grid([0.5, 1], 100, [[0.3], [0.2]]), CURVED, "calendar arbitrage: quote 1"),
        (grid([0.5, 1], [80, 100, 120], [[0.3], [0.2]]), PAYING, "calendar arbitrage: quote 4"),
        (grid([1], [90, 100, 110], [0.2, 0.3, 0.2]), MARKET, "butterfly arbitrage: quote 1 .* quote 0 .* quote 2"),
        (grid([1], [100, 105], [0.2, 0.4]), MARKET, "spread arbitrage: quote 1 .* quote 0"),
    ],
)
def test_gross_arbitrage_is_refused_by_name(quotes, market, message):
    with pytest.raises(am.InputError, match=message):
        construct(quotes, market)


def test_slight_calendar_arbitrage_is_fitted_through_and_named():
    built = construct(grid([0.5, 1, 2], 100, [[0.3], [0.21], [0.2]]), MARKET)
    assert built.converged and len(built.arbitrage) == 1 and "calendar arbitrage: quote 1" in built.arbitrage[0]
    np.testing.assert_allclose(built.residuals, [0, 0.045**0.5 - 0.21, 0], atol=2e-5)


def test_a_fit_that_misses_its_quotes_says_so():
    # Each butterfly is slight, but together they make a hump that no model has.
    strikes = np.linspace(70, 130, 61)
    built = construct(grid([1], strikes, 0.2 + 0.1 * np.exp(-(((strikes - 100) / 8) ** 2))), MARKET)
    assert built.converged is False and built.arbitrage and np.isfinite(built.residuals).all()
    assert "misses the vols at maturity 1" in built.failure


def test_a_search_that_stops_early_says_so_and_gives_no_risk(monkeypatch):
    monkeypatch.setattr(period, "_MOST_ITERATIONS", 1)
    built = construct(THREE, MARKET)
    assert built.converged is False and "stalled" in built.failure
    with pytest.raises(am.InputError, match="did not converge at maturity 1"):
        built.pull_back(built.model.vols)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.2], MARKET), "quotes is .* VolQuotes"),
        ((THREE, 100), "market is 100"),
        ((THREE, am.BlackScholes([100, 90], 0.2, 0.0, correlation=0.5)), "spot is .* one asset"),
        ((THREE, am.BlackScholes(100, 0.2, [0.0, 0.1])), "rate is .* one number"),
        ((THREE, MARKET.replace(spot=1)), "strikes suit the spot, 1"),
        ((THREE, MARKET.replace(dividends=am.CashDividends([0.5], [120]))), "worth more than the spot"),
        ((am.VolQuotes([30], [100], [2.0]), MARKET), "The vol of quote 0 .* is 2.0"),
        ((grid(np.arange(1, 202) / 100, 100, 0.2), MARKET), "is 201, but local vol takes at most 200"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(am.InputError, match=message):
        construct(*arguments)


def test_tracers_and_gradients_of_the_wrong_shape_are_refused():
    with pytest.raises(am.InputError, match="outside jit"):
        jax.eval_shape(lambda quotes: construct(quotes, MARKET).residuals, THREE)
    with pytest.raises(am.InputError, match="shape of gradient"):
        construct(THREE, MARKET).pull_back(np.ones(3))


def test_new_quotes_compile_nothing(compilations):
    construct(THREE, MARKET)
    compilations.clear()
    built = construct(RAGGED, am.Heston(101, 0.01, 0.04, 1.5, 0.04, 0.5, -0.7))
    built.pull_back(built.model.vols)
    assert not compilations and built.model.spot == 101 and built.residuals.dtype == np.float64


@pytest.mark.parametrize(
    ("quotes", "market", "weights"),
    [(RAGGED, PAYING, np.arange(10)), (ONE_WING, CURVED, None), (dax.quotes(), DAX_MARKET, None)],
    ids=["ragged", "one wing", "dax"],
)
def test_the_pull_back_is_the_derivative_of_a_refit(quotes, market, weights):
    random, built = np.random.default_rng(0), construct(quotes, market, weights)
    gradients, bump = random.normal(size=(2, 3, *built.model.vols.shape)), 1e-7 * random.normal(size=len(quotes))
    up, down = (
        construct(quotes.replace(vols=quotes.vols + each), market, weights).model.vols for each in (bump, -bump)
    )
    refitted = (gradients * (up - down) / 2).sum(axis=(-2, -1))
    np.testing.assert_allclose(built.pull_back(gradients) @ bump, refitted, atol=1e-5 * np.abs(refitted).max())


def test_a_two_year_vanilla_has_vega_only_in_its_own_quote():
    built = construct(grid([1, 2], [80, 90, 100, 110, 120], 0.2), MARKET)
    # Under a flat vol, a vanilla's vega is spread over time and log-spot as a Brownian bridge to its strike is.
    points, weights = special.roots_sh_legendre(100)
    times, weights = np.r_[points**2, 2 - points**2], np.tile(weights * points, 2)
    spread, nodes = 0.2 * np.sqrt(times * (2 - times) / 2)[:, None], np.log(built.model.spots / 100)
    calls = spread * stats.norm.pdf(nodes / spread) - nodes * stats.norm.sf(nodes / spread)
    in_spot = np.diff(np.diff(calls) / np.diff(nodes), prepend=-1, append=0)
    in_time = np.array([np.interp(times, built.model.times, unit) for unit in np.eye(len(built.model.times))])
    shares = built.pull_back(in_time * weights @ in_spot)
    np.testing.assert_allclose(shares[:5], 0, atol=5e-4)
    np.testing.assert_allclose(shares[5:], [0, 0, 1, 0, 0], atol=5e-3)


def test_a_simulation_reprices_three_quotes():
    vols = simulated_vols(am.MonteCarlo(PATHS, sampler="sobol"), THREE, construct(THREE, MARKET).model)
    np.testing.assert_allclose(vols, THREE.vols, atol=5e-4)


@pytest.mark.slow
def test_a_simulation_at_default_steps_reprices_the_dax():
    quotes = dax.quotes()
    assert rms(simulated_vols(am.MonteCarlo(400_000), quotes, dax_fit().model) - quotes.vols) < 0.002


@pytest.mark.slow
def test_simulated_quote_vegas_of_a_barrier_match_bump_and_refit():
    quotes, engine = (
        skewed([0.5] * 3 + [1] * 3, [85, 100, 115] * 2),
        am.MonteCarlo(PATHS, dtype="float64", steps_per_year=100),
    )
    option = am.Barrier("call", 100, 1.0, barrier=130, knock="up-out", monitoring=12)
    built = construct(quotes, CURVED)
    vegas = built.pull_back(engine.greeks(option, built.model).gradient.model.vols)

    def price(bump):
        return engine.greeks(option, construct(quotes.replace(vols=quotes.vols + bump), CURVED).model).price

    refitted = [(price(bump) - price(-bump)) / 2e-4 for bump in 1e-4 * np.eye(len(quotes))]
    np.testing.assert_allclose(vegas, refitted, atol=0.01 * np.abs(refitted).max())


@pytest.mark.slow
def test_a_simulated_two_year_vanilla_has_no_vega_in_one_year_quotes():
    built, option = construct(grid([1, 2], [80, 100, 120], 0.2), MARKET), am.European("call", 100, 2)
    runs = [am.MonteCarlo(PATHS // 4, seed=seed).greeks(option, built.model) for seed in range(16)]
    vegas = built.pull_back([run.gradient.model.vols for run in runs])
    truth = np.eye(6)[4] * am.Analytic().greeks(option, MARKET).vega
    assert_within(vegas.mean(axis=0), truth, vegas.std(axis=0, ddof=1) / 4)
