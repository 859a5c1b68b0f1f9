import numpy as np
import pytest
from exotics import corridor_on_dates
from references import DISCRETE_BARRIERS, HAUG_BARRIERS
from support import (
    FEW_PATHS,
    MARKET,
    MONTHLY,
    PATHS,
    W1,
    assert_figures,
    assert_same_risk,
    assert_within,
    coverage,
    slow,
)

import aadmc as am

MC = am.MonteCarlo(PATHS)
KNOCKS = ["down-out", "down-in", "up-out", "up-in"]


def market(row):
    return am.BlackScholes(row.spot, row.vol, row.rate, row.dividend_yield)


@pytest.mark.parametrize(
    "engine", [am.MonteCarlo(2**15), am.MonteCarlo(1_000_000, sampler="pseudo")], ids=["default", "smoothed"]
)
@pytest.mark.parametrize("row", DISCRETE_BARRIERS, ids=lambda row: f"{row.knock}-{row.kind}-{row.dates}")
def test_discrete_barriers_match_quadrature(row, engine):
    option = am.Barrier(row.kind, row.strike, row.maturity, row.barrier, row.knock, row.dates)
    risk = engine.greeks(option, market(row))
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


@pytest.mark.parametrize(("sampler", "paths"), [("auto", 2**11), ("pseudo", 2**15), slow("auto", 2**14)])
def test_intervals_cover_the_truth(sampler, paths):
    runs = [am.MonteCarlo(paths, seed, sampler).greeks(W1, MARKET) for seed in range(200)]
    shares = coverage(runs, {"price": 6.105072, "delta": 1.038554, "vega": 1.714169, "rho": 36.39343})
    assert all(0.91 <= share <= 0.99 for share in shares.values()), shares


@pytest.mark.parametrize("sampler", ["auto", "pseudo"])
@pytest.mark.parametrize("dates", [3, [0.2, 0.7, 1.4]])
def test_a_rebate_is_paid_on_the_date_of_the_hit(dates, sampler):
    option, model = am.Barrier("call", 1e5, 1.5, 90, "down-out", dates, rebate=10), am.BlackScholes(100, 0.3, 0.25)

    def truth(**changes):
        return 10 * corridor_on_dates(option, model.replace(**changes), 90, np.inf)[0]

    engine = am.MonteCarlo(2_000_000, sampler=sampler)
    delta, rho = (truth(spot=100.001) - truth(spot=99.999)) / 2e-3, (truth(rate=0.25001) - truth(rate=0.24999)) / 2e-5
    assert_figures(engine.greeks(option, model), price=truth(), delta=delta, rho=rho)
    free = engine.greeks(option.replace(rebate=0), model)
    assert_within(free.gradient.product.rebate, truth() / 10, free.stderr.gradient.product.rebate)


def test_listed_dates_equal_their_count():
    listed = MC.greeks(MONTHLY.replace(monitoring=np.arange(1, 13) / 12), MARKET)
    counted = MC.greeks(MONTHLY, MARKET)
    assert_figures(listed, errors=0.01, price=counted.price, delta=counted.delta, vega=counted.vega, rho=counted.rho)
    stretched = listed.gradient.product.monitoring @ (np.arange(1, 13) / 12) + listed.gradient.product.maturity
    assert stretched == pytest.approx(counted.gradient.product.maturity, rel=1e-3)


@pytest.mark.parametrize("sampler", ["auto", "pseudo"])
def test_in_and_out_sum_to_the_vanilla(sampler):
    engine = MC.replace(sampler=sampler)
    out, knocked_in = (engine.greeks(MONTHLY.replace(knock=knock), MARKET) for knock in ("down-out", "down-in"))
    # Plain paths sum to the vanilla on the same draws. Hedged ones sum to its formula.
    vanilla = engine.greeks(MONTHLY.replace(barrier=1e-3), MARKET).price if sampler == "pseudo" else 10.450584
    assert out.price + knocked_in.price == pytest.approx(vanilla, rel=1e-6)


@pytest.mark.parametrize(("monitoring", "truth"), [(500, 0.80011), ("continuous", 0.73153)])
def test_up_and_out_call_that_other_libraries_got_wrong(monitoring, truth):
    option = am.Barrier("call", 50, 1, 65, "up-out", monitoring)
    assert_figures(am.MonteCarlo(FEW_PATHS).greeks(option, am.BlackScholes(50, 0.3, 0.01)), slack=5e-6, price=truth)


def test_a_spot_past_a_continuous_barrier_has_knocked():
    model = am.BlackScholes(94, 0.25, 0.08, 0.04)
    option = am.Barrier("call", 100, 0.5, 95, "down-in", "continuous", rebate=2)
    assert_figures(MC.greeks(option, model), price=4.842723)
    assert_figures(MC.greeks(option.replace(knock="down-out"), model), slack=1e-6, price=2, delta=0, vega=0, rho=0)


def test_today_is_a_monitoring_date_only_if_listed():
    model = MARKET.replace(spot=90)
    assert MC.greeks(W1.replace(monitoring=[0.5, 1]), model).price > 1
    assert MC.greeks(W1.replace(monitoring=[0, 0.5, 1], rebate=2), model).price == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize("spot", [94.999, 95.0, 95.001])
def test_a_listed_today_is_decided_exactly(spot):
    today, later = (MC.greeks(W1.replace(monitoring=dates), MARKET.replace(spot=spot)) for dates in ([0, 1], [1]))
    alive = spot > 95
    assert_figures(today, price=alive * later.price, delta=alive * later.delta, errors=6)
