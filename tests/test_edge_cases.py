import math

import numpy as np
import pytest
from support import MARKET, MONTHLY, PATHS, all_figures, assert_figures, assert_same_risk

import aadmc as am

MC = am.MonteCarlo(PATHS)
CALL, DIGITAL = am.European("call", 100, 1), am.Digital("call", 100, 1)
CONTINUOUS = MONTHLY.replace(monitoring="continuous", rebate=2)


def test_vanilla_and_digital_values():
    assert_figures(MC.greeks(CALL, MARKET), price=10.450584, delta=0.636831, vega=37.524035, rho=53.232482)
    assert_figures(MC.greeks(DIGITAL, MARKET), price=0.532325, delta=0.018762)


@pytest.mark.parametrize("option", [CALL, CALL.replace(kind="put"), DIGITAL, CONTINUOUS], ids=repr)
@pytest.mark.parametrize(
    ("terms", "market"),
    [
        ({"maturity": 0, "strike": 98}, {}),
        ({"maturity": 0, "strike": 102}, {}),
        ({"maturity": 1e-6, "strike": 98}, {}),
        ({}, {"vol": 0}),
        ({}, {"vol": 1e-8}),
        ({}, {"vol": 0, "rate": -0.1}),
        ({}, {"rate": -0.03, "dividend_yield": -0.01}),
        ({"strike": 1e-3}, {}),
        ({"strike": 0}, {}),
        ({"strike": 1e6}, {}),
        ({"maturity": 30}, {}),
    ],
    ids=str,
)
def test_extreme_inputs_match_the_formula(option, terms, market):
    option, model = option.replace(**terms), MARKET.replace(**market)
    assert_same_risk(MC.greeks(option, model), am.Analytic().greeks(option, model), slack=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_unit_of_the_spot_does_not_matter(scale):
    option = MONTHLY.replace(strike=100 * scale, barrier=95 * scale, rebate=scale)
    scaled, plain = MC.greeks(option, MARKET.replace(spot=100 * scale)), MC.greeks(MONTHLY.replace(rebate=1), MARKET)
    assert_figures(scaled, errors=0.01, price=plain.price * scale, delta=plain.delta, vega=plain.vega * scale)


def test_an_expired_digital_is_decided():
    risk = MC.greeks(am.Digital("call", 1, 0), am.BlackScholes(1.02, 0.2, 0.05))
    assert (risk.price, risk.delta, risk.stderr.price) == (1, 0, 0)


def test_a_discrete_barrier_without_volatility():
    # The spot passes 103 after 0.59 years, so the eighth monthly date sees the hit.
    option = am.Barrier("call", 100, 1, 103, "up-out", 12, rebate=3)
    risk = MC.greeks(option, MARKET.replace(vol=0))
    assert risk.price == pytest.approx(3 * math.exp(-0.05 * 8 / 12), rel=1e-5)
    assert np.isfinite(all_figures(risk)).all()
    assert MC.price(option.replace(barrier=110), MARKET.replace(vol=0)) == pytest.approx(4.877058, rel=1e-5)


@pytest.mark.parametrize(("spot", "price"), [(104, 4), (95, 3), (90, 3)])
def test_a_discrete_barrier_at_maturity(spot, price):
    risk = MC.greeks(MONTHLY.replace(maturity=0, rebate=3), MARKET.replace(spot=spot))
    assert (risk.price, risk.delta) == pytest.approx((price, float(spot > 100)))


def test_a_value_carried_by_rare_paths_is_refused():
    wild = MARKET.replace(vol=3)
    with pytest.raises(am.InputError, match=r"maturity 10 is 90.0.*put-call parity"):
        MC.price(CALL.replace(maturity=10), wild)
    assert MC.price(am.European("put", 100, 10), wild) == pytest.approx(100 * math.exp(-0.5), rel=1e-3)


@pytest.mark.parametrize("paths", [2, 63, 1000])
def test_few_paths_are_each_counted_once(paths):
    risk = am.MonteCarlo(paths).greeks(CALL, MARKET.replace(vol=0))
    assert (risk.price, risk.stderr.price) == pytest.approx((4.877058, 0), rel=1e-6)
