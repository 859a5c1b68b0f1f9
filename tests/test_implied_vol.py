import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr
from support import MARKET

import aadmc as am
from aadmc.engines.implied.black import implied_deviation
from benchmarks.peers.quantlib_options import Contract, integral_equation

CALL, PUT = am.European("call", 100, 1), am.American("put", 100, 1)


def black_scholes_call(strike, maturity, vol):
    """Under `MARKET`, by SciPy."""
    deviation, paid = vol * np.sqrt(maturity), strike * np.exp(-0.05 * maturity)
    centre = np.log(100 / paid) / deviation
    return 100 * ndtr(centre + deviation / 2) - paid * ndtr(centre - deviation / 2)


def test_european_vols_come_back_from_far_in_the_wings():
    rng = np.random.default_rng(1)
    maturity, vol = (np.exp(rng.uniform(*np.log(ends), 3000)) for ends in ((1e-3, 10), (0.01, 2)))
    strike = 100 * np.exp(0.05 * maturity + rng.uniform(-4, 25, 3000) * np.minimum(vol * maturity**0.5, 1))
    found = am.implied_vol(black_scholes_call(strike, maturity, vol), am.European("call", strike, maturity), MARKET)
    np.testing.assert_allclose(found, vol, rtol=1e-7)


def test_a_price_with_no_vol_is_nan_and_spoils_nothing():
    good = black_scholes_call(100, 1, 0.3)
    prices = np.array([good, 4, 100, 150, -1, np.nan, np.inf, 100 - 100 * np.exp(-0.05)])
    np.testing.assert_allclose(am.implied_vol(prices, CALL, MARKET), [0.3, *[np.nan] * 6, 0], rtol=1e-12)
    assert np.isnan(am.implied_vol([1, 0], CALL.replace(maturity=0), MARKET)).all()

    def total(prices, spot):
        return jnp.nansum(am.implied_vol(prices, CALL, MARKET.replace(spot=spot)))

    by_price, by_spot = jax.jit(jax.grad(total, (0, 1)))(prices[:-1], 100.0)
    risk = am.Analytic().greeks(CALL, MARKET.replace(vol=0.3))
    np.testing.assert_allclose(by_price, [1 / risk.vega, *[0] * 6], rtol=1e-5)
    assert by_spot == pytest.approx(-risk.delta / risk.vega, rel=1e-5)


def test_blacks_inverse_has_second_derivatives():
    risk = am.Analytic().greeks(CALL.replace(strike=120), MARKET.replace(rate=0), order=2)
    with jax.enable_x64(True):
        bend = jax.jit(jax.hessian(lambda price: implied_deviation(1.0, 100.0, 120.0, price)))(risk.price)
        assert float(bend) == pytest.approx(-risk.volga / risk.vega**3, rel=1e-6)


def test_american_vols_come_back_and_the_others_are_nan():
    rng = np.random.default_rng(2)
    maturity, vol = (np.exp(rng.uniform(*np.log(ends), 120)) for ends in ((0.01, 5), (0.08, 1.5)))
    option = am.American("put", 100 * np.exp(rng.uniform(-2.5, 2) * vol * maturity**0.5 * rng.random(120)), maturity)
    prices = np.array(am.Binomial(1000).price(option, MARKET.replace(vol=vol)))
    # A price at the intrinsic value has many vols.
    expected = np.where(prices > option.strike - 100, vol, np.nan)
    prices[:4], expected[:4] = [-1, np.nan, 1e4, np.inf], np.nan
    np.testing.assert_allclose(am.implied_vol(prices, option, MARKET, steps=1000), expected, rtol=1e-7)


def test_american_vols_match_quantlib_from_the_boundary_to_the_wing():
    contracts = [Contract("put", 100, strike, 91, 0.3, 0.05) for strike in (125, 100, 75, 60, 50, 40)]
    prices = [integral_equation(contract)["price"] for contract in contracts]
    option = am.American("put", [contract.strike for contract in contracts], 91 / 365)
    np.testing.assert_allclose(am.implied_vol(prices, option, MARKET, steps=1000), 0.3, rtol=2e-3)


@pytest.mark.slow
def test_an_american_vol_is_differentiable_under_jit():
    risk = am.Binomial(1000).greeks(PUT, MARKET)

    def vol(price, model):
        return am.implied_vol(price, PUT, model, steps=1000)

    found, (by_price, by_model) = jax.jit(jax.value_and_grad(vol, (0, 1)))(risk.price, MARKET)
    assert (found, by_model.vol) == (pytest.approx(0.2, rel=1e-5), 0)
    assert by_price == pytest.approx(1 / risk.vega, rel=1e-4)
    assert by_model.rate == pytest.approx(-risk.rho / risk.vega, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((CALL, MARKET, 10), "comes before the product"),
        (("10", CALL, MARKET), "price is '10'"),
        (([1, 2, 3], CALL.replace(strike=[90, 100]), MARKET), r"shape of price is \(3,\)"),
        ((1, am.Digital("call", 100, 1), MARKET), "product is 'Digital'"),
    ],
)
def test_bad_inputs_are_refused(arguments, message):
    with pytest.raises(am.InputError, match=message):
        am.implied_vol(*arguments)
