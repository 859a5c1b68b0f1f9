"""The Heston integral against published tables, QuantLib and its own limits."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import QuantLib as ql
from references import HARD_HESTON, LEWIS_HESTON
from scipy import integrate, stats

from aadmc.engines.formulas.heston import heston_digital, heston_vanilla
from aadmc.engines.formulas.heston_transform import HestonParameters

HARD = HestonParameters(0.04, 0.5, 0.04, 1.0, -0.9)
STRIKES = np.array([0.5, 0.9, 1.0, 1.1, 2.0])
SIGNS = np.array([[1.0], [-1.0]])


def _unpacked(formula):
    return lambda inputs, strikes: formula(SIGNS, inputs[0], strikes, inputs[1], HestonParameters(*inputs[2:]))


def _in_float64(function):
    compiled = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})

    def run(strikes, maturity, parameters, forward=1.0):
        with jax.enable_x64(True):
            inputs = np.array([forward, maturity, *parameters], float)
            return np.asarray(compiled(inputs, np.full(len(STRIKES), strikes, float)))

    return run


def _with_slopes(inputs, strikes):
    slopes, prices = jax.jacfwd(lambda x: (_unpacked(heston_vanilla)(x, strikes),) * 2, has_aux=True)(inputs)
    return jnp.concatenate([prices[None], jnp.moveaxis(slopes, -1, 0)])


#: Indexed by [figure, call or put, strike]: the price, then its slope in the forward, maturity and parameters.
vanillas = _in_float64(_with_slopes)
digitals = _in_float64(_unpacked(heston_digital))


def quantlib_calls(strikes, maturity, parameters):
    today = ql.Settings.instance().evaluationDate
    flat = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.0, ql.Actual365Fixed()))
    model = ql.HestonModel(ql.HestonProcess(flat, flat, ql.QuoteHandle(ql.SimpleQuote(1.0)), *parameters))
    engine, prices = ql.AnalyticHestonEngine(model, 1e-12, 1_000_000), []
    for strike in strikes:
        exercise = ql.EuropeanExercise(today + round(maturity * 365))
        option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Call, strike), exercise)
        option.setPricingEngine(engine)
        prices.append(option.NPV())
    return np.array(prices)


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        days, *sizes = np.exp(rng.uniform(np.log([1, 0.01, 0.1, 0.01, 0.05]), np.log([5475, 0.4, 8, 0.3, 2])))
        maturity, parameters = round(days) / 365, HestonParameters(*sizes, rng.uniform(-0.95, 0.95))
        yield np.exp(math.sqrt(parameters.v0 * maturity) * np.array([-4, -1, 0, 0.5, 3])), maturity, parameters


def test_lewis_table():
    for row in LEWIS_HESTON:
        forward = row.spot * math.exp((row.rate - row.dividend_yield) * row.maturity)
        prices = vanillas(row.strike, row.maturity, (row.v0, row.kappa, row.theta, row.xi, row.rho), forward)[0, :, 0]
        assert prices * math.exp(-row.rate * row.maturity) == pytest.approx([row.call, row.put], abs=1e-10)


def test_feller_condition_violated():
    for row in HARD_HESTON:
        growth = math.exp(row.rate * row.maturity)
        calls = vanillas(row.strike, row.maturity, (row.v0, row.kappa, row.theta, row.xi, row.rho), row.spot * growth)
        assert calls[0, 0, 0] / growth == pytest.approx(row.call, abs=1e-8), row
    price, _, _, v0, _, theta, xi, rho = vanillas(100, 1, HARD, 100)[:, 1, 0]
    assert (price, v0, theta, xi, rho) == pytest.approx((4.403, 60.21, 24.75, -2.708, 2.608), rel=3e-4)


def test_one_week_call():
    growth = math.exp(0.05 * 0.02)
    call = vanillas(100, 0.02, (0.04, 1.5, 0.04, 0.3, -0.7), 100 * growth)[0, 0, 0]
    assert call / growth == pytest.approx(1.177516, abs=1e-6)


def test_prices_match_quantlib():
    for case in random_cases(1, 60):
        assert vanillas(*case)[0, 0] == pytest.approx(quantlib_calls(*case), abs=1e-9), case


def test_greeks_match_differences_of_quantlib():
    for strikes, maturity, parameters in random_cases(2, 4):
        slopes = vanillas(strikes, maturity, parameters)[3:, 0]
        for slope, step in zip(slopes, np.diag(3e-3 * np.abs(parameters)), strict=True):
            prices = [quantlib_calls(strikes, maturity, parameters + n * step) for n in (-2, -1, 1, 2)]
            assert slope == pytest.approx(np.dot([1, -8, 8, -1], prices) / (12 * step.sum()), abs=1e-7)


def test_parities():
    for case in random_cases(3, 100):
        strikes, (prices, deltas, *_), chances = case[0], vanillas(*case), digitals(*case)
        assert prices[0] - prices[1] == pytest.approx(1 - strikes, abs=1e-10)
        assert chances.sum(axis=0) == pytest.approx(1, abs=1e-9)
        # A price is homogeneous in the forward and strike, and its slope in the strike is the digital.
        assert prices == pytest.approx(deltas - SIGNS * strikes * chances, abs=1e-9)


@pytest.mark.parametrize(
    "parameters", [HARD._replace(**change) for change in ({"rho": -1}, {"rho": 1}, {"v0": 0}, {"kappa": 0})]
)
def test_edges_match_quadrature_on_the_real_line(parameters):
    def transform(u):
        # The textbook form, which shares nothing with the library's.
        v0, kappa, theta, xi, rho = parameters
        pull = kappa - rho * xi * (0.5 + 1j * u)
        speed = np.sqrt(pull**2 + xi**2 * (u**2 + 0.25))
        g, decay = (pull - speed) / (pull + speed), np.exp(-speed)
        level = kappa * theta * (pull - speed - 2 * np.log((1 - g * decay) / (1 - g)))
        return np.exp((level + v0 * (pull - speed) * (1 - decay) / (1 - g * decay)) / xi**2)

    # The midpoint rule, faded out smoothly because the transform barely decays at rho = +-1.
    u = 0.1 * (np.arange(100_000) + 0.5)
    values = 0.1 * transform(u) / (u**2 + 0.25) * np.exp(-((u / 7000) ** 8))
    strikes = np.array([0.8, 0.95, 1.0, 1.03, 1.2])
    truth = 1 - np.sqrt(strikes) / math.pi * (np.exp(-1j * np.outer(np.log(strikes), u)) @ values).real
    figures = vanillas(strikes, 1, parameters)
    assert figures[0, 0] == pytest.approx(truth, abs=1e-9)
    assert np.isfinite(figures).all()


@pytest.mark.parametrize("xi", [0, 1e-12])
@pytest.mark.parametrize("kappa", [0, 1e-9, 0.004, 2])
def test_vanishing_vol_of_vol_gives_black(xi, kappa):
    v0, theta, rho, maturity = 0.09, 0.04, -0.7, 2

    def memory(t):
        return -math.expm1(-kappa * t) / kappa if kappa else t

    def over_time(function):
        return integrate.quad(function, 0, maturity)[0]

    deviation = math.sqrt(theta * maturity + (v0 - theta) * memory(maturity))
    d2 = -np.log(STRIKES) / deviation - deviation / 2
    per_variance = STRIKES * stats.norm.pdf(d2) / (2 * deviation)
    # The first-order term in xi comes from the covariance of the spot with the variance still to come.
    covariance = rho * over_time(lambda t: (theta + (v0 - theta) * math.exp(-kappa * t)) * memory(maturity - t))
    truth = [
        stats.norm.cdf(d2 + deviation) - STRIKES * stats.norm.cdf(d2),
        stats.norm.cdf(d2 + deviation),
        per_variance * (theta + (v0 - theta) * math.exp(-kappa * maturity)),
        per_variance * memory(maturity),
        per_variance * (theta - v0) * over_time(lambda t: t * math.exp(-kappa * t)),
        per_variance * (maturity - memory(maturity)),
        -per_variance * d2 / deviation * covariance,
        0 * STRIKES,
    ]
    assert vanillas(STRIKES, maturity, (v0, kappa, theta, xi, rho))[:, 0] == pytest.approx(np.array(truth), abs=1e-9)


@pytest.mark.parametrize(("maturity", "parameters"), [(0, HARD), (1, HARD._replace(v0=0, theta=0))])
def test_no_variance_gives_the_payoff(maturity, parameters):
    figures = vanillas(STRIKES, maturity, parameters)
    assert figures[0] == pytest.approx(np.maximum(SIGNS * (1 - STRIKES), 0))
    assert figures[1, 0].tolist() == [1, 1, 0.5, 0, 0]
    assert np.isfinite(figures).all()
    assert digitals(STRIKES, maturity, parameters).tolist() == [[1, 1, 0, 0, 0], [0, 0, 0, 1, 1]]


@pytest.mark.parametrize("maturity", [1 / 365, 1])
def test_far_strikes_have_no_time_value(maturity):
    strikes = np.array([0, 1e-12, 1e-8, 50, 1e4])
    figures = vanillas(strikes, maturity, HARD)
    assert figures[0] == pytest.approx(np.maximum(SIGNS * (1 - strikes), 0), abs=1e-10)
    assert figures[2:] == pytest.approx(0, abs=1e-9)
    assert digitals(strikes, maturity, HARD)[0] == pytest.approx([1, 1, 1, 0, 0], abs=1e-9)
