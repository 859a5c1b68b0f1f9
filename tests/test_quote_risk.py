import numpy as np
import pytest

import aadmc as am
from benchmarks import dax
from examples.own_model import ShiftedLognormal
from tests.test_calibration import CURVE, DAX_HESTON, FLAT, at_the_money, black_call, shifted_quotes

EXACT = am.Analytic()
BARRIER = am.Barrier("call", 4500, 0.9, barrier=3800, knock="down-out", monitoring=12)


def black_vega(vol, maturity, strike=100):
    prices = [black_call(100, strike * np.exp(-0.05 * maturity), (vol + h) * maturity**0.5) for h in (1e-5, -1e-5)]
    return (prices[0] - prices[1]) / 2e-5


def refitted_slope(refit, price, quotes, direction, size=2e-3):
    up, down = (price(refit(quotes.replace(vols=quotes.vols + h * direction)).model) for h in (size, -size))
    return (float(up) - float(down)) / (2 * size)


@pytest.mark.parametrize(
    "options",
    [{}, {"bounds": {"kappa": (0, 5)}}, {"fixed": "rho", "weights": np.linspace(0, 2, 104)}],
    ids=["free", "bounded", "weighted"],
)
def test_heston_vegas_match_bump_and_refit_where_the_fit_misses(options):
    quotes, option = dax.quotes(), am.European("put", 3700, 0.6)
    fit = am.calibrate(DAX_HESTON, quotes, **options)
    risk = fit.quote_risk(EXACT, option)
    assert risk.price == pytest.approx(float(EXACT.price(option, fit.model))) and not risk.stderr.by_quote.any()
    directions = [*np.eye(104)[[0, 12, 51, 103]], quotes.maturities == risk.expiries[3], np.ones(104)]
    claims = [*risk.by_quote[[0, 12, 51, 103]], risk.by_expiry[3], risk.total]
    for direction, claim in zip(directions, claims, strict=True):
        slope = refitted_slope(
            lambda moved: am.calibrate(DAX_HESTON, moved, **options),
            lambda model: EXACT.price(option, model),
            quotes,
            direction,
        )
        assert claim == pytest.approx(slope, rel=2e-3, abs=0.02)


def test_a_two_year_vanilla_has_no_vega_in_the_earlier_quotes_of_a_term_structure():
    risk = am.calibrate(CURVE, at_the_money(0.2, 0.2, 0.2)).quote_risk(EXACT, am.European("call", 100, 2))
    assert risk.by_quote == pytest.approx([0, 0, black_vega(0.2, 2)], abs=1e-6)


def test_a_calendar_bound_passes_risk_between_its_quotes():
    fit = am.calibrate(CURVE, at_the_money(0.3, 0.2, 0.25))
    risk, vega = fit.quote_risk(EXACT, am.European("call", 100, 0.5)), black_vega(fit.model.vol.vols[0], 0.5)
    assert risk.by_quote == pytest.approx([vega / 1.5, vega * 0.5**0.5 / 1.5, 0], abs=1e-5)


def test_a_parameter_on_its_bound_passes_no_risk():
    fit = am.calibrate(CURVE, at_the_money(0.3, 0.3, 0.3), bounds={"vol": (0, 0.2)})
    assert fit.quote_risk(EXACT, am.European("call", 100, 1)).by_quote.tolist() == [0, 0, 0]


def test_a_quoted_option_is_its_own_hedge_on_a_tree():
    option = am.American("put", 100, 1)
    risk = am.calibrate(FLAT, am.PriceQuotes([option], [7.0])).quote_risk(am.Binomial(500), option)
    assert (risk.price, *risk.by_quote) == pytest.approx((7.0, 1.0))
    assert "d/d quote 0 (American put" in repr(risk)


def test_standard_errors_are_the_spread_over_seeds():
    fit = am.calibrate(FLAT, am.VolQuotes([1, 1, 2], [90, 110, 90], [0.2] * 3), weights=[1, 1, 2])
    engines = (am.MonteCarlo(4000, seed, sampler="pseudo") for seed in range(100))
    risks = [fit.quote_risk(engine, am.European("call", 100, 1)) for engine in engines]
    truth = black_vega(0.2, 1) * np.array([0.25, 0.25, 0.5])
    scores = np.array([(each.by_quote - truth) / each.stderr.by_quote for each in risks])
    assert abs(scores.mean()) < 0.35 and 0.8 < scores.std() < 1.25
    # The quotes share their noise, so the errors of a sum do not add in squares.
    assert risks[0].stderr.total == pytest.approx(risks[0].stderr.by_quote.sum())
    expiries, strikes, table = risks[0].table()
    assert (expiries.tolist(), strikes.tolist()) == ([1, 2], [90, 110])
    assert table.ravel() == pytest.approx([*risks[0].by_quote, np.nan], nan_ok=True)
    assert "stderr of all" in repr(risks[0])


def test_risk_is_refused_where_it_has_no_meaning():
    option = am.European("call", 100, 2)
    with pytest.raises(am.InputError, match="did not: it reached the limit"):
        am.calibrate(CURVE, at_the_money(0.2, 0.2, 0.2), iterations=0).quote_risk(EXACT, option)
    short = am.calibrate(CURVE, am.VolQuotes([0.5, 1], [100, 100], [0.2, 0.2]))
    assert short.quote_risk(EXACT, option.replace(maturity=1.0)).total == pytest.approx(black_vega(0.2, 1))
    with pytest.raises(am.InputError, match=r"do not determine.*vol.vols\[2\]"):
        short.quote_risk(EXACT, option)
    with pytest.raises(am.InputError, match="must be an engine"):
        short.quote_risk(option, EXACT)
    with pytest.raises(am.InputError, match="one product"):
        short.quote_risk(EXACT, option.replace(strike=[90, 100]))


@pytest.mark.slow
def test_a_two_year_vanilla_has_no_vega_in_the_one_year_quotes_of_a_flat_surface():
    maturities, strikes = (each.ravel() for each in np.meshgrid([1.0, 2.0], [70.0, 85.0, 100.0, 115.0, 135.0]))
    fit = am.local_vol(am.VolQuotes(maturities, strikes, [0.2] * 10), 100, 0.05)
    risk = fit.quote_risk(am.MonteCarlo(400_000), am.European("call", 100, 2))
    truth = black_vega(0.2, 2) * ((maturities == 2) & (strikes == 100))
    assert (np.abs(risk.by_quote - truth) < 4 * risk.stderr.by_quote).all(), risk
    assert risk.stderr.by_quote.max() < 0.02 * truth.max()


@pytest.mark.slow
def test_a_barrier_under_heston_matches_bump_and_refit():
    fit, engine = am.calibrate(DAX_HESTON, dax.quotes()), am.MonteCarlo(200_000, steps_per_year=100)
    risk = fit.quote_risk(engine, BARRIER)
    slope = refitted_slope(
        lambda moved: am.calibrate(fit, moved), lambda model: engine.price(BARRIER, model), fit.quotes, 1.0, 0.02
    )
    assert risk.total == pytest.approx(slope, abs=4 * risk.stderr.total) and risk.stderr.total < 0.1 * abs(slope)


@pytest.mark.slow
def test_a_barrier_under_local_vol_matches_bump_and_refit():
    def refit(quotes):
        return am.local_vol(quotes, dax.SPOT, dax.rate())

    fit, engine = refit(dax.quotes()), am.MonteCarlo(20_000, dtype="float64", steps_per_year=200)
    risk = fit.quote_risk(engine, BARRIER)
    for at in (20, 45):
        slope = refitted_slope(refit, lambda model: engine.price(BARRIER, model), fit.quotes, np.eye(104)[at], 1e-5)
        assert risk.by_quote[at] == pytest.approx(slope, abs=0.2 * risk.stderr.by_quote[at])


@pytest.mark.slow
def test_a_fit_by_simulation_matches_bump_and_refit():
    quotes, engine = shifted_quotes(0.12, 80), am.MonteCarlo(2**16, dtype="float64")
    quotes = quotes.replace(vols=quotes.vols + 0.01 * np.array([1, 0, -1, 1, 0, 1]))
    start, option = ShiftedLognormal(spot=100, rate=0.03, vol=0.2, shift=30), am.Asian("put", 90, 1, 4)
    risk = am.calibrate(start, quotes, engine=engine).quote_risk(engine, option)
    for at in (0, 3):
        slope = refitted_slope(
            lambda moved: am.calibrate(start, moved, engine=engine),
            lambda model: engine.price(option, model),
            quotes,
            np.eye(6)[at],
        )
        assert risk.by_quote[at] == pytest.approx(slope, rel=0.02)
