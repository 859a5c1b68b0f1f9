"""Samplers, conditioning and control variates: each is unbiased, quieter, and honest about its error."""

import jax
import numpy as np
import pytest
from exotics import corridor_on_dates
from references import DISCRETE_BARRIERS
from scipy.special import ndtr
from support import MARKET, MONTHLY, W1, all_figures, assert_figures, assert_same_risk, assert_within, coverage, slow

import aadmc as am
from aadmc.engines.engine import flatten_inputs

PLAIN = am.MonteCarlo(2**20, seed=9, sampler="pseudo")
CURVES = am.BlackScholes(100, am.VolCurve([0.3, 2], [0.3, 0.22]), am.ZeroCurve([0.2, 2], [0.01, 0.05]), 0.02)
HESTON = am.Heston(100, 0.05, 0.04, 1.5, 0.04, 0.3, -0.7)
ASSETS = am.BlackScholes([100, 90, 50], [0.2, 0.3, 0.25], 0.03, 0.01, [[1, 0.6, -0.3], [0.6, 1, 0], [-0.3, 0, 1]])
NOTE = am.Autocallable(2, 4, [1.0, 0.95, 0.9, 0.85], 0.04, 0.8, 0.65, 1, initial=[100, 95, 48])
ASIAN = am.Asian("call", 100, 1, 12)
MONTHLY_TRUTH = {name: getattr(DISCRETE_BARRIERS[1], name) for name in ("price", "delta", "vega", "rho", "gamma")}


@pytest.mark.parametrize(
    ("product", "model", "settings", "chosen"),
    [
        (MONTHLY, MARKET, {}, ("sobol", True, True)),
        (MONTHLY, MARKET, {"sampler": "pseudo"}, ("pseudo", False, False)),
        (MONTHLY, MARKET, {"sampler": "pseudo", "conditioning": True}, ("pseudo", True, True)),
        (MONTHLY, MARKET, {"conditioning": False, "control_variates": True}, ("pseudo", False, False)),
        (MONTHLY, MARKET.replace(dividends=am.CashDividends([0.5], [1])), {}, ("pseudo", False, False)),
        (MONTHLY, HESTON, {}, ("pseudo", False, False)),
        (MONTHLY.replace(monitoring="continuous"), CURVES, {"conditioning": True}, ("pseudo", False, False)),
        (am.Digital("put", 100, 1), HESTON, {}, ("pseudo", True, False)),
        (ASIAN, CURVES, {"sampler": "antithetic"}, ("antithetic", False, True)),
        (ASIAN, MARKET, {"control_variates": False}, ("sobol", False, False)),
        (NOTE, ASSETS, {}, ("sobol", True, False)),
        (NOTE.replace(monitoring=104), ASSETS, {}, ("pseudo", False, False)),
    ],
)
def test_what_is_chosen(product, model, settings, chosen):
    engine = am.MonteCarlo(1000, **settings)
    sampler, *reductions = engine._valuation(*flatten_inputs(product, model), None).estimator
    assert (sampler.name, *reductions) == chosen


def test_a_result_says_how_it_was_estimated():
    risk = am.MonteCarlo(1000).greeks(MONTHLY, MARKET)
    assert (risk.sampler, risk.conditioning, risk.control_variates) == ("sobol", True, True)
    assert "sobol, seed 0, conditioning, control variates" in str(risk)
    assert am.MonteCarlo(1000, sampler="pseudo").greeks(MONTHLY, MARKET, order=2).conditioning


@pytest.mark.parametrize(("name", "value"), [("sampler", "halton"), ("conditioning", "yes"), ("control_variates", 2)])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(am.InputError, match=f"MonteCarlo {name} is {value!r}, but it must be one of"):
        am.MonteCarlo(1000, **{name: value})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        slow({"sampler": "pseudo"}),
        slow({"sampler": "sobol", "conditioning": False}),
        slow({"sampler": "antithetic", "conditioning": False}),
    ],
    ids=str,
)
def test_intervals_cover_the_truth_at_both_orders(settings):
    runs = [am.MonteCarlo(2**12, seed, **settings).greeks(MONTHLY, MARKET, order=2) for seed in range(300)]
    shares = coverage(runs, MONTHLY_TRUTH)
    assert all(0.91 <= share <= 0.99 for share in shares.values()), shares


@pytest.mark.parametrize("paths", [2**12, 2**16, 100_000])
def test_sobol_intervals_cover_wherever_the_strike_cuts_a_stratum(paths):
    # This strike lies on the very edge of a stratum, where every scramble could put its point on one side.
    option = am.European("put", 100 * np.exp(0.03) * (1 + 0.02 / paths), 1)
    truth = am.Analytic().greeks(option, MARKET)
    runs = [am.MonteCarlo(paths, seed).greeks(option, MARKET) for seed in range(300)]
    shares = coverage(runs, {name: getattr(truth, name) for name in ("price", "delta", "vega", "rho")})
    assert all(0.91 <= share <= 0.99 for share in shares.values()), shares


@pytest.mark.parametrize(
    ("product", "model"),
    [
        (am.Barrier("put", 105, 1.5, 85, "down-in", [0, 0.1, 0.15, 0.9, 1.2], rebate=2), CURVES),
        (NOTE, ASSETS),
        (NOTE.replace(maturity=5, calls=[1 / 8760, 1, 2, 5], initial=[99.9, 89.9, 49.9]), ASSETS),
        (am.Asian("put", 104, 1, [-0.1, 0, 0.7, 0.8, 0.9], past_fixings=[97], payment=1.1), CURVES),
        slow(am.DoubleBarrier("call", 95, 1, 80, 125, "out", 26, rebate=3), CURVES),
        slow(am.Touch("one-touch", 115, 1, "up", 26, paid="hit"), CURVES),
        slow(NOTE.replace(monitoring=8, memory=False, knocked_in=True, put_strike=0.8), ASSETS),
        slow(NOTE.replace(monitoring=[0.3, 1, 1.7], calls=[0, 0.6, 1, 1.5], missed_coupons=0.1), ASSETS),
        slow(NOTE.replace(initial=100, monitoring=4, trigger=1.02, coupon_barrier=1.0), HESTON),
        slow(MONTHLY.replace(rebate=1), HESTON),
        slow(am.Digital("call", 105, 1), HESTON.replace(rho=-1.0)),
    ],
)
def test_every_greek_agrees_with_the_plain_estimator(product, model):
    risk = am.MonteCarlo(2**16, conditioning=True).greeks(product, model)
    assert risk.conditioning or risk.control_variates
    assert_same_risk(risk, PLAIN.greeks(product, model), 4.5, 1e-6)


@pytest.mark.parametrize(("product", "gains"), [(W1, [50, 50, 20]), (ASIAN, [50, 4, 10])], ids=["barrier", "asian"])
def test_the_default_is_many_times_quieter(product, gains):
    plain, default = (am.MonteCarlo(2**14, sampler=name).greeks(product, MARKET).stderr for name in ("pseudo", "auto"))
    assert all(
        getattr(plain, name) > gain * getattr(default, name)
        for name, gain in zip(("price", "delta", "vega"), gains, strict=True)
    )


def test_the_daily_barriers_gamma_is_quiet():
    risk = am.MonteCarlo(2**13).greeks(W1, MARKET, order=2)
    assert risk.stderr.gamma < 0.002
    assert_figures(risk, gamma=DISCRETE_BARRIERS[0].gamma)


def test_a_result_with_no_noise_has_its_rounding_as_error():
    rng = np.random.default_rng(0)
    for _ in range(30):
        option = am.Digital("call", rng.uniform(80, 125), rng.uniform(0.05, 3))
        model = am.BlackScholes(100, rng.uniform(0.1, 0.5), rng.uniform(-0.02, 0.1))
        risk, truth = am.MonteCarlo(1000).greeks(option, model), am.Analytic().greeks(option, model)
        assert_same_risk(risk, truth)
        assert 0 < risk.stderr.price < 1e-5


@pytest.mark.parametrize(("first", "maturity", "spot"), [(1 / 525_600, 1, 80.03), (1 / 8760, 5, 80.2)])
def test_a_first_date_in_a_minute_or_an_hour_keeps_its_own_variance(first, maturity, spot):
    option = am.Barrier("call", 100, maturity, 80, "down-out", [first, maturity])

    def truth(spot):
        # The strike is above the barrier, so a path that outlives the first date holds a vanilla.
        _, spots, masses = corridor_on_dates(
            option.replace(monitoring=1, maturity=first), MARKET.replace(spot=spot), 80, np.inf
        )
        left = maturity - first
        d = (np.log(spots / 100) + 0.07 * left) / (0.2 * left**0.5)
        return (
            np.exp(-0.05 * first) * masses @ (spots * ndtr(d) - 100 * np.exp(-0.05 * left) * ndtr(d - 0.2 * left**0.5))
        )

    risk = am.MonteCarlo(2**12).greeks(option, MARKET.replace(spot=spot))
    assert_figures(risk, price=truth(spot), delta=(truth(spot + 1e-5) - truth(spot - 1e-5)) / 2e-5)


def test_a_remote_knock_in_is_worth_nothing():
    risk = am.MonteCarlo(2**14).greeks(MONTHLY.replace(knock="down-in", barrier=30), MARKET)
    assert_within(all_figures(risk)[:4], 0, 0, slack=1e-7)


def test_bumps_keep_the_hedge_and_so_match_the_adjoint():
    engine = am.MonteCarlo(2000, dtype="float64")
    adjoint, bumped = engine.greeks(MONTHLY, MARKET), engine.bump(MONTHLY, MARKET)
    assert all_figures(bumped) == pytest.approx(all_figures(adjoint), rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("paths", [2, 63, 65, 1001])
def test_any_number_of_paths_will_do(paths):
    risk = am.MonteCarlo(paths).greeks(MONTHLY, MARKET, order=2)
    assert np.isfinite(jax.tree.leaves(risk)).all()
    assert_figures(risk, price=MONTHLY_TRUTH["price"], slack=2 / paths)
