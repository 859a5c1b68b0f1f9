import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FEW_PATHS, MARKET, MONTHLY, PATHS, slow

import aadmc as am

MC = am.MonteCarlo(PATHS, sampler="pseudo")
DEFAULT = am.MonteCarlo(FEW_PATHS)


@pytest.mark.parametrize(
    ("wrap", "engine"), [(lambda f: f, DEFAULT), (jax.jit, DEFAULT), (jax.jit, MC)], ids=["eager", "jit", "plain jit"]
)
def test_grad_is_the_adjoint_run(wrap, engine):
    risk = engine.greeks(MONTHLY, MARKET)
    price, gradient = wrap(jax.value_and_grad(engine.price, argnums=(0, 1)))(MONTHLY, MARKET)
    assert price == pytest.approx(risk.price, rel=1e-5)
    np.testing.assert_allclose(jax.tree.leaves(gradient), jax.tree.leaves(risk.gradient), rtol=1e-4)


def test_jvp_and_the_chain_rule():
    risk = MC.greeks(MONTHLY, MARKET)
    change = jax.jvp(lambda x: MC.price(MONTHLY, MARKET.replace(spot=100 * x, vol=0.2 * x)), (1.0,), (1.0,))[1]
    assert change == pytest.approx(100 * risk.delta + 0.2 * risk.vega, rel=1e-4)


@pytest.mark.parametrize(
    ("wrap", "engine"),
    [(lambda f: f, DEFAULT), (jax.jit, MC), slow(jax.jit, DEFAULT)],
    ids=["eager", "plain jit", "jit"],
)
def test_a_ladder_of_spots_by_strikes(wrap, engine):
    def price(spot, strike):
        return engine.price(MONTHLY.replace(strike=strike), MARKET.replace(spot=spot))

    spots, strikes = jnp.array([98.0, 104.0]), jnp.array([90, 100, 110])
    prices, deltas = wrap(jax.vmap(jax.vmap(jax.value_and_grad(price), (None, 0)), (0, None)))(spots, strikes)
    risks = [engine.greeks(MONTHLY.replace(strike=k), MARKET.replace(spot=s)) for s in spots for k in strikes]
    np.testing.assert_allclose(prices.ravel(), [risk.price for risk in risks], rtol=1e-5)
    np.testing.assert_allclose(deltas.ravel(), [risk.delta for risk in risks], rtol=1e-4)


def test_grad_of_a_strip():
    def strip(vol):
        prices = jax.vmap(lambda k: MC.price(MONTHLY.replace(strike=k), MARKET.replace(vol=vol)))(jnp.array([90, 110]))
        return prices @ jnp.array([1.0, -2.0])

    low, high = (MC.greeks(MONTHLY.replace(strike=k), MARKET).vega for k in (90, 110))
    assert jax.grad(strip)(0.2) == pytest.approx(low - 2 * high, rel=1e-4)


def test_greeks_under_vmap():
    ladder = jax.vmap(lambda spot: MC.greeks(MONTHLY, MARKET.replace(spot=spot)))(jnp.array([100.0, 110.0]))
    single = MC.greeks(MONTHLY, MARKET.replace(spot=110))
    assert (ladder.delta[1], ladder.stderr.delta[1]) == pytest.approx((single.delta, single.stderr.delta), rel=1e-4)


def test_float64_needs_no_configuration():
    mc = MC.replace(dtype="float64")
    price = mc.price(MONTHLY, MARKET)
    assert price.dtype == np.float64 and not jax.config.jax_enable_x64
    assert float(price) == pytest.approx(mc.greeks(MONTHLY, MARKET).price, rel=1e-13)
    delta = jax.jit(jax.grad(mc.price, argnums=1))(MONTHLY, MARKET).spot
    assert delta == pytest.approx(mc.greeks(MONTHLY, MARKET).delta, rel=1e-5)


@pytest.mark.parametrize(("sampler", "paths"), [("pseudo", 800_000), slow("auto", 200_000)])
def test_a_long_run_under_jit_takes_the_same_waves(sampler, paths):
    mc, daily = am.MonteCarlo(paths, sampler=sampler), MONTHLY.replace(monitoring=365)
    assert jax.jit(mc.price)(daily, MARKET) == pytest.approx(float(mc.price(daily, MARKET)), rel=1e-6)


@pytest.mark.parametrize("second", [jax.hessian, lambda f: jax.grad(jax.grad(f)), lambda f: jax.jacfwd(jax.jacfwd(f))])
def test_a_second_derivative_is_never_a_silent_zero(second):
    with pytest.raises(NotImplementedError, match="order"):
        second(lambda spot: MC.price(MONTHLY, MARKET.replace(spot=spot)))(100.0)


@pytest.mark.parametrize("engine", [DEFAULT, MC], ids=["default", "plain"])
def test_changing_a_number_does_not_recompile(engine, compilations):
    listed = MONTHLY.replace(monitoring=[0.2, 0.5, 0.9])
    engine.greeks(MONTHLY, MARKET), engine.greeks(listed, MARKET)
    compilations.clear()
    changed = MONTHLY.replace(strike=90, barrier=80, maturity=2, rebate=1, monitoring=400)
    engine.replace(paths=engine.paths // 3, seed=2**63).greeks(changed, am.BlackScholes(99, 0.3, 0, 0.01))
    engine.greeks(listed.replace(monitoring=[0.49, 0.89]), MARKET)
    assert not compilations
