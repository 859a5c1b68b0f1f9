"""Many Europeans from one simulation."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import MARKET, assert_within

import aadmc as am

MC = am.MonteCarlo(2**16)
HESTON = am.Heston(100, 0.03, 0.04, 2.0, 0.05, 0.3, -0.7)
STRIKES, MATURITIES = np.array([110.0, 80, 100, 99, 125, 95, 102]), np.array([2, 0.5, 0.5, 0, 2, 0.05, 1])
KINDS = np.where(STRIKES > 100, "call", "put")
RAGGED = am.European(KINDS, STRIKES, MATURITIES)
WEIGHTS = np.array([1.0, -2, 0.5, 1, 3, 2, -1])


def formula(model, method=lambda risk: risk.price):
    singles = map(am.European, KINDS, STRIKES, MATURITIES)
    return np.array([method(am.Analytic().greeks(option, model)) for option in singles])


def assert_mean_within(runs, truth, slack=1e-5):
    assert_within(np.mean(runs, axis=0), truth, np.std(runs, axis=0, ddof=1) / len(runs) ** 0.5, 4.5, slack)


@pytest.mark.parametrize("model", [MARKET, pytest.param(HESTON, marks=pytest.mark.slow)], ids=["flat", "heston"])
def test_ragged_prices_and_the_gradient_of_their_sum_match_the_formula(model):
    def run(seed):
        prices, pull_back = jax.vjp(lambda model: MC.replace(seed=seed).price(RAGGED, model), model)
        gradient = pull_back(WEIGHTS.astype(prices.dtype))[0]
        return [*prices, gradient.spot, gradient.rate]

    smooth = formula(model, lambda risk: [risk.delta, risk.rho])
    assert_mean_within([run(seed) for seed in range(16)], [*formula(model), *WEIGHTS @ smooth])


def test_a_grid_keeps_its_shape_and_new_quotes_do_not_recompile(compilations):
    grid = am.European("call", [90, 100, 110], [[1.0], [0.25]])
    assert np.asarray(MC.price(grid, MARKET)) == pytest.approx(np.asarray(am.Analytic().price(grid, MARKET)), abs=0.02)
    compilations.clear()
    assert MC.price(am.European("call", [91, 99], [[0.3], [0.6], [0.9]]), MARKET).shape == (3, 2)
    assert not compilations


def test_a_long_row_and_a_later_payment():
    options = am.European("put", np.linspace(60, 140, 70), 1.0, payment=1.5)
    assert np.asarray(MC.price(options, MARKET)) == pytest.approx(
        np.asarray(am.Analytic().price(options, MARKET)), abs=0.01
    )


@pytest.mark.slow
def test_traced_options_have_the_same_prices_and_each_its_own_derivatives():
    assert jax.jit(MC.price)(RAGGED, MARKET) == pytest.approx(formula(MARKET), abs=0.03)
    alive = am.European(KINDS, STRIKES, MATURITIES + 0.1)
    gradient = jax.grad(lambda options: MC.price(options, MARKET) @ WEIGHTS)(alive)
    truths = [
        am.Analytic().greeks(am.European(*each), MARKET) for each in zip(KINDS, STRIKES, alive.maturity, strict=True)
    ]
    assert gradient.maturity == pytest.approx(WEIGHTS * [truth.gradient.product.maturity for truth in truths], abs=0.02)


def test_greeks_are_each_options_own():
    risk = MC.greeks(RAGGED, MARKET)
    assert_within(risk.vega, formula(MARKET, lambda risk: risk.vega), risk.stderr.vega)


def test_a_jitted_loss_compiles_once(compilations):
    loss = jax.jit(jax.value_and_grad(lambda vol: ((MC.price(RAGGED, MARKET.replace(vol=vol)) - quotes) ** 2).sum()))
    quotes, vol = formula(MARKET), jnp.float32(0.3)
    low, high = jax.device_put([np.float32(0.15), np.float32(0.2)])
    assert loss(vol)[1] > 0
    compilations.clear()
    results = loss(low), loss(high)
    assert not compilations
    assert results[0][1] < 0 and results[1][0] < 1e-3


@pytest.mark.slow
def test_the_optax_example_recovers_its_model():
    example = runpy.run_path("examples/optax_loop.py")
    found, truth = example["model_of"](example["free"]), example["market"]
    assert (found.v0, found.theta, found.rho) == pytest.approx((truth.v0, truth.theta, truth.rho), rel=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: am.European(["call", "put"], [90, 100, 110], 1), "an entry for each strike"),
        (lambda: am.European(["call", "pot"], [90, 100], 1), r"kind\[1\] is 'pot'"),
        (lambda: MC.price(type("Own", (am.European,), {})("put", [90, 100], 1), MARKET), "must be one number"),
        (lambda: am.Analytic().price(RAGGED, MARKET), "only MonteCarlo takes a list of kinds"),
        (lambda: MC.price(am.European("put", np.arange(30_000), 1), MARKET), "at most 20,000"),
        (lambda: MC.price(RAGGED, MARKET.replace(spot=[99, 100], correlation=0)), "on one asset"),
    ],
)
def test_what_is_refused(call, message):
    with pytest.raises(am.InputError, match=message):
        call()
