import numpy as np
import pytest
from references import DISCRETE_BARRIERS, HAUG_BARRIERS
from scipy import stats
from support import MARKET, MONTHLY, PATHS, W1, assert_figures, assert_same_risk, assert_within, coverage

import aadmc as am

MC = am.MonteCarlo(PATHS)
KNOCKS = ["down-out", "down-in", "up-out", "up-in"]


def market(row):
    return am.BlackScholes(row.spot, row.vol, row.rate, row.dividend_yield)


@pytest.mark.parametrize("row", DISCRETE_BARRIERS, ids=lambda row: f"{row.knock}-{row.kind}-{row.dates}")
def test_discrete_barriers_match_quadrature(row):
    option = am.Barrier(row.kind, row.strike, row.maturity, row.barrier, row.knock, row.dates)
    risk = am.MonteCarlo(1_000_000).greeks(option, market(row))
    assert_figures(risk, price=row.price, delta=row.delta, vega=row.vega, rho=row.rho)


def test_continuous_barriers_match_haug():
    for row in HAUG_BARRIERS:
        option = am.Barrier(row.kind, row.strike, row.maturity, row.barrier, row.knock, "continuous", row.rebate)
        assert_figures(MC.greeks(option, market(row)), slack=1e-4, price=row.price)


@pytest.mark.parametrize("knock", KNOCKS)
def test_every_continuous_greek_matches_the_formula(knock):
    rng = np.random.default_rng(1)
    for seed in range(12):
        barrier = 100 * np.exp(rng.uniform(0.01, 0.3) * (-1 if "down" in knock else 1))
        option = am.Barrier(
            ("call", "put")[seed % 2], rng.uniform(80, 120), rng.uniform(0.1, 3), barrier, knock, "continuous", 5
        )
        model = am.BlackScholes(100, rng.uniform(0.1, 0.5), rng.uniform(-0.03, 0.2), rng.uniform(0, 0.05))
        assert_same_risk(MC.replace(seed=seed).greeks(option, model), am.Analytic().greeks(option, model), 4.5, 1e-5)


def test_intervals_cover_the_truth():
    runs = [am.MonteCarlo(2**15, seed).greeks(W1, MARKET) for seed in range(200)]
    shares = coverage(runs, {"price": 6.10507, "delta": 1.03855, "vega": 1.7142, "rho": 36.393})
    assert all(0.91 <= share <= 0.99 for share in shares.values()), shares


@pytest.mark.parametrize("dates", [3, [0.2, 0.7, 1.4]])
def test_a_rebate_is_paid_on_the_date_of_the_hit(dates):
    times = np.array([0.5, 1.0, 1.5] if dates == 3 else dates)

    def truth(spot=100, vol=0.3, rate=0.25):
        margins = np.log(spot / 90) + (rate - vol**2 / 2) * times
        covariance = vol**2 * np.minimum.outer(times, times)
        normal = stats.multivariate_normal
        alive = [normal(cov=covariance[:n, :n], seed=0, abseps=1e-7, releps=1e-7).cdf(margins[:n]) for n in (1, 2, 3)]
        return 10 * np.exp(-rate * times) @ -np.diff([1, *alive])

    option = am.Barrier("call", 1e5, 1.5, 90, "down-out", dates, rebate=10)
    risk = am.MonteCarlo(2_000_000).greeks(option, am.BlackScholes(100, 0.3, 0.25))
    delta, rho = truth(spot=100.5) - truth(spot=99.5), (truth(rate=0.255) - truth(rate=0.245)) / 0.01
    assert_figures(risk, price=truth(), delta=delta, rho=rho)
    free = am.MonteCarlo(2_000_000).greeks(option.replace(rebate=0), am.BlackScholes(100, 0.3, 0.25))
    assert_within(free.gradient.product.rebate, truth() / 10, free.stderr.gradient.product.rebate)


def test_listed_dates_equal_their_count():
    listed = MC.greeks(MONTHLY.replace(monitoring=np.arange(1, 13) / 12), MARKET)
    counted = MC.greeks(MONTHLY, MARKET)
    assert_figures(listed, errors=0.01, price=counted.price, delta=counted.delta, vega=counted.vega, rho=counted.rho)
    stretched = listed.gradient.product.monitoring @ (np.arange(1, 13) / 12) + listed.gradient.product.maturity
    assert stretched == pytest.approx(counted.gradient.product.maturity, rel=1e-3)


def test_in_and_out_sum_to_the_vanilla():
    out, knocked_in = (MC.price(MONTHLY.replace(knock=knock), MARKET) for knock in ("down-out", "down-in"))
    vanilla = MC.price(MONTHLY.replace(barrier=1e-3), MARKET)
    assert out + knocked_in == pytest.approx(float(vanilla), rel=1e-6)


@pytest.mark.parametrize(("monitoring", "truth"), [(500, 0.80011), ("continuous", 0.73153)])
def test_up_and_out_call_that_other_libraries_got_wrong(monitoring, truth):
    option = am.Barrier("call", 50, 1, 65, "up-out", monitoring)
    assert_figures(am.MonteCarlo(500_000).greeks(option, am.BlackScholes(50, 0.3, 0.01)), price=truth)


def test_a_spot_past_a_continuous_barrier_has_knocked():
    model = am.BlackScholes(94, 0.25, 0.08, 0.04)
    option = am.Barrier("call", 100, 0.5, 95, "down-in", "continuous", rebate=2)
    assert_figures(MC.greeks(option, model), price=4.842723)
    assert_figures(MC.greeks(option.replace(knock="down-out"), model), slack=1e-6, price=2, delta=0, vega=0, rho=0)


def test_today_is_a_monitoring_date_only_if_listed():
    model = MARKET.replace(spot=90)
    assert MC.price(W1.replace(monitoring=[0.5, 1]), model) > 1
    assert MC.price(W1.replace(monitoring=[0, 0.5, 1], rebate=2), model) == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize("spot", [94.999, 95.0, 95.001])
def test_a_listed_today_is_decided_exactly(spot):
    today, later = (MC.greeks(W1.replace(monitoring=dates), MARKET.replace(spot=spot)) for dates in ([0, 1], [1]))
    alive = spot > 95
    assert_figures(today, price=alive * later.price, delta=alive * later.delta, errors=6)
