"""Which engines take arrays as a batch."""

import jax
import numpy as np
import pytest
from support import MARKET

import aadmc as am

CALL = am.European("call", 100, 1)


@pytest.mark.parametrize(
    ("product", "model", "message"),
    [
        (am.American("put", [90, 100], 1), MARKET, "strike is .*one number; use jax.vmap"),
        (am.American("put", 100, [1, 2]), MARKET, "maturity is .*one number; use jax.vmap"),
        (CALL, MARKET.replace(spot=[90, 100, 110]), "3 assets need one"),
        (CALL, MARKET.replace(vol=[0.2, 0.3]), "spot is one number"),
        (CALL, MARKET.replace(rate=[0.02, 0.03]), "rate is .*one number or a ZeroCurve"),
    ],
)
def test_monte_carlo_refuses_a_batch(product, model, message):
    engine = am.MonteCarlo(1000)
    for method in (engine.price, engine.greeks, engine.bump, engine.check_bias, jax.jit(engine.price)):
        with pytest.raises(am.InputError, match=message):
            method(product, model)


@pytest.mark.slow
def test_analytic_gives_each_entry_its_own_figures():
    engine, option, model = am.Analytic(), CALL.replace(strike=[[90], [110]]), MARKET.replace(vol=[0.1, 0.2, 0.3])
    one = engine.greeks(CALL.replace(strike=110), MARKET, order=2)
    assert np.asarray(engine.price(option, model))[1, 1] == pytest.approx(one.price, rel=1e-12)
    assert engine.greeks(option, model).vega[1, 1] == pytest.approx(one.vega, rel=1e-12)
    assert engine.greeks(option, model, order=2).gamma[1, 1] == pytest.approx(one.gamma, rel=1e-12)
    assert engine.bump(option, model).rho[1, 1] == pytest.approx(one.rho, rel=1e-7)
    vegas = jax.grad(lambda model: engine.price(option, model)[1].sum())(model).vol
    assert vegas[1] == pytest.approx(one.vega, rel=1e-5)
