"""One contract for every model, product, back end and precision.

The default run takes a few combinations. `pytest -m slow` takes all.
"""

import gc
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import all_figures, assert_same_draws, assert_within, slow

import aadmc as am
from aadmc.engines.simulation import simulation_for
from aadmc.models.model import Model
from aadmc.products.product import Product
from examples.own_model import ShiftedLognormal

CURVE = am.ZeroCurve([0.3, 2], [0.02, 0.05])
SKEW = np.array([[0.3, 0.22, 0.19], [0.26, 0.21, 0.2]])
MODELS = {
    "flat": am.BlackScholes(100, 0.2, 0.05, 0.01),
    "curves": am.BlackScholes(100, am.VolCurve([0.4, 2], [0.2, 0.25]), CURVE, dividends=am.CashDividends([0.45], [2])),
    "heston": am.Heston(100, 0.05, 0.05, 2.0, 0.06, 0.3, -0.6),
    "local": am.LocalVol(100, 0.03, [0.2, 0.9], [70, 98, 135], SKEW),
    "own": ShiftedLognormal(100, 0.03, 0.1, 100),
}
SEVERAL = {
    "flat assets": am.BlackScholes([100, 95], [0.2, 0.3], CURVE, [0.0, 0.02], 0.4),
    "local assets": am.LocalVol([100, 95], 0.03, [0.2, 0.9], [70, 98, 135], [SKEW, 1.2 * SKEW], correlation=0.4),
}


def accrue(terms, state, now):
    inside = am.above(jnp.min(now.spot), terms["floor"])
    return state + inside, terms["coupon"] * inside


PRODUCTS = {
    "european": am.European("put", 100, 1, payment=1.1),
    "digital": am.Digital("call", 105, 1),
    "barrier": am.Barrier("call", 100, 1, 85, "down-out", 6, rebate=2),
    "continuous": am.Barrier("put", 100, 1, 120, "up-in", "continuous", rebate=1),
    "double": am.DoubleBarrier("call", 95, 1, 70, 140, "out", "continuous", rebate=1),
    "touch": am.Touch("one-touch", 115, 1, "up", [0.25, 0.6, 0.8], paid="hit"),
    "asian": am.Asian("call", 100, 1, 6, past_fixings=[98, 103]),
    "lookback": am.Lookback("call", None, 1, "continuous", past_extreme=96),
    "cliquet": am.Cliquet(1, 4, -0.05, 0.06, 0.0, 0.15),
    "basket": am.Basket("call", 90, 1, on="worst"),
    "autocallable": am.Autocallable(1, 2, [1.05, 0.95], 0.03, 0.85, 0.75, 8, initial=100),
    "payoff": am.Payoff(1, lambda terms, days, now: days**2 / 10, 4, accrue, 0.0, {"floor": 90, "coupon": 1}),
}
ON_SEVERAL = ["basket", "autocallable", "payoff"]
PAIRS = [*itertools.product(MODELS, PRODUCTS), *itertools.product(SEVERAL, ON_SEVERAL)]
# Under the other models the default is the plain estimator already, or nearly.
PLAIN = [("flat", "barrier"), ("flat", "asian"), ("heston", "digital"), ("flat assets", "autocallable")]
QUICK = [("heston", "lookback", "auto"), ("own", "digital", "auto")]
CASES = [(*pair, "auto") for pair in PAIRS] + [(*pair, "pseudo") for pair in PLAIN]


@pytest.fixture(autouse=True)
def forget_compilations():
    """No two of these tests share code, and together they would compile hundreds of programs."""
    yield
    simulation_for.cache_clear()
    gc.collect()


def test_every_public_model_and_product_is_covered():
    # A policy decides on rounding, so early exercise has its own, statistical tests.
    public = {getattr(am, name) for name in am.__all__} - {Model, am.American, am.Bermudan}
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Model | Product)}
    assert kinds <= {type(each) for each in (*MODELS.values(), *PRODUCTS.values())}


@pytest.mark.parametrize(("model", "product", "sampler"), [case if case in QUICK else slow(*case) for case in CASES])
def test_back_ends_precisions_and_bumps_agree(model, product, sampler):
    model, product = (MODELS | SEVERAL)[model], PRODUCTS[product]
    engine = am.MonteCarlo(3000, seed=3, sampler=sampler, dtype="float64", backend="fused")
    exact = engine.greeks(product, model)
    assert exact.price > 0 and exact.stderr.price > 0 and np.isfinite(all_figures(exact)).all()
    assert jax.tree.structure(tuple(exact.gradient)) == jax.tree.structure((product, model))

    # XLA compiles slowly, so only the plain cases try it in float32.
    others = [("xla", "float64", 1e-6), ("fused", "float32", 0.2)] + [("xla", "float32", 0.2)] * (sampler == "pseudo")
    for backend, dtype, tolerance in others:
        assert_same_draws(engine.replace(backend=backend, dtype=dtype).greeks(product, model), exact, tolerance)

    # A bump also moves the widths that the adjoint holds still, so the two differ by some noise.
    bumped = engine.bump(product, model, size=1e-6)
    assert bumped.price == pytest.approx(exact.price, rel=1e-10)
    assert_within(all_figures(bumped), all_figures(exact), all_figures(exact.stderr), 1.5, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("product", PRODUCTS)
def test_second_order_greeks_solve_the_black_scholes_equation(product):
    model, product = MODELS["flat"], PRODUCTS[product]
    if isinstance(product, am.Cliquet):
        # Otherwise its first period would start from wherever the spot is moved to.
        product = product.replace(past_fixings=[101])
    risk = am.MonteCarlo(2**17).greeks(product, model, order=2)
    weights = {"theta": 1, "delta": (0.05 - 0.01) * 100, "gamma": (0.2 * 100) ** 2 / 2, "price": -0.05}
    residual = sum(weight * getattr(risk, name) for name, weight in weights.items())
    assert_within(residual, 0, sum(abs(weight) * getattr(risk.stderr, name) for name, weight in weights.items()), 3)
