import jax
import jax.numpy as jnp
import numpy as np
import pytest
from references import DISCRETE_BARRIERS
from scipy import stats
from support import FEW_PATHS, MARKET, MONTHLY, PATHS, assert_figures, assert_same_draws, coverage, slow

import aadmc as am

MC = am.MonteCarlo(PATHS)
CALL = am.European("call", 100, 1)
CONTINUOUS = MONTHLY.replace(monitoring="continuous")
SECOND = ("gamma", "vanna", "volga", "theta")
HESTON = am.Heston(100, 0.05, 0.04, 1.5, 0.04, 0.3, -0.7)


def second(risk):
    return {name: getattr(risk, name) for name in SECOND}


def test_the_formula_has_the_textbook_values():
    d1, d2 = 0.35, 0.15
    density = stats.norm.pdf(d1)
    theta = -100 * density * 0.1 - 5 * np.exp(-0.05) * stats.norm.cdf(d2)
    truths = [density / 20, -density * d2 / 0.2, 100 * density * d1 * d2 / 0.2, theta]
    assert list(second(am.Analytic().greeks(CALL, MARKET, order=2)).values()) == pytest.approx(truths, rel=1e-7)


@pytest.mark.parametrize(
    ("option", "model"),
    [
        (CALL, MARKET),
        (CALL.replace(maturity=0.01, strike=101), MARKET),
        (am.Digital("call", 104, 0.5), MARKET),
        (CONTINUOUS, MARKET),
        (CONTINUOUS, MARKET.replace(spot=95.05)),
        slow(CONTINUOUS.replace(knock="up-out", barrier=120), MARKET),
        slow(CALL, HESTON),
        slow(CALL.replace(kind="put"), HESTON.replace(xi=1, kappa=0.5)),
    ],
)
def test_second_order_matches_the_formula(option, model):
    assert_figures(MC.greeks(option, model, order=2), **second(am.Analytic().greeks(option, model, order=2)))


def test_first_order_figures_do_not_change():
    # Listed, as `order=2` lists a count of dates, which rounds differently.
    option = MONTHLY.replace(monitoring=np.arange(1, 13) / 12)
    first, both = MC.greeks(option, MARKET), MC.greeks(option, MARKET, order=2)
    assert (both.price, both.vega, both.stderr.rho) == pytest.approx((first.price, first.vega, first.stderr.rho), 1e-12)
    assert both.gradient.product.barrier == pytest.approx(first.gradient.product.barrier, 1e-12)
    counted = MC.greeks(MONTHLY, MARKET, order=2)
    assert_same_draws(counted, MC.greeks(MONTHLY, MARKET), 0.01)
    assert all(name in str(both) for name in SECOND)


def test_theta_in_a_year_of_a_case_that_other_libraries_got_wrong():
    risk = MC.greeks(am.European("call", 11800, 0.074), am.BlackScholes(11543.73, 0.4, 0.08), order=2)
    assert_figures(risk, theta=-3765.4)


@pytest.mark.parametrize(
    "engine",
    [am.MonteCarlo(FEW_PATHS), am.MonteCarlo(10**6, sampler="pseudo", conditioning=False)],
    ids=["default", "smoothed"],
)
@pytest.mark.parametrize("row", [row if row is DISCRETE_BARRIERS[1] else slow(row) for row in DISCRETE_BARRIERS])
def test_discrete_barriers_have_their_gamma_and_theta(row, engine):
    option = am.Barrier(row.kind, row.strike, row.maturity, row.barrier, row.knock, row.dates)
    risk = engine.greeks(option, am.BlackScholes(row.spot, row.vol, row.rate, row.dividend_yield), order=2)
    # Between dates the value solves the Black-Scholes equation.
    drift = (row.rate - row.dividend_yield) * row.spot * row.delta
    assert_figures(
        risk, gamma=row.gamma, theta=row.rate * row.price - drift - (row.vol * row.spot) ** 2 / 2 * row.gamma
    )


def test_a_geometric_asian_matches_its_closed_form():
    def price(spot, vol, elapsed):
        times = np.arange(1, 13) / 12 - elapsed
        variance = vol**2 * jnp.minimum(times[:, None], times).mean()
        forward = spot * jnp.exp((0.05 - vol**2 / 2) * times.mean() + variance / 2)
        d = jnp.log(forward / 100) / variance**0.5 + variance**0.5 / 2
        normal = jax.scipy.stats.norm.cdf
        return jnp.exp(-0.05 * times[-1]) * (forward * normal(d) - 100 * normal(d - variance**0.5))

    with jax.enable_x64(True):
        hessian = np.array(jax.jit(jax.hessian(price, (0, 1)))(100.0, 0.2, 0.0))
        theta = float(jax.jit(jax.grad(price, 2))(100.0, 0.2, 0.0))
    risk = MC.greeks(am.Asian("call", 100, 1, 12, "geometric"), MARKET, order=2)
    assert_figures(risk, gamma=hessian[0, 0], vanna=hessian[0, 1], volga=hessian[1, 1], theta=theta)


def test_cross_gammas_of_an_exchange_option():
    spots, deviation = np.array([100.0, 90.0]), (0.2**2 + 0.3**2 - 2 * 0.5 * 0.06) ** 0.5
    model = am.BlackScholes(spots, [0.2, 0.3], 0.05, correlation=0.5)
    risk = MC.greeks(am.Basket("call", 0, 1, weights=[1, -1]), model, order=2)
    curvature = 100 * stats.norm.pdf(np.log(100 / 90) / deviation + deviation / 2) / deviation
    assert_figures(
        risk, gamma=curvature * np.outer([1, -1] / spots, [1, -1] / spots), theta=-curvature * deviation**2 / 2
    )
    assert risk.vanna.shape == risk.stderr.volga.shape == (2, 2)


@pytest.mark.parametrize(
    ("option", "model"),
    [
        (am.Digital("call", 1, 0), am.BlackScholes(1.02, 0.2, 0.05)),
        (am.Digital("call", 100, 0), MARKET),
        (CONTINUOUS, MARKET.replace(spot=95)),
        (CALL, MARKET.replace(vol=0)),
    ],
)
def test_a_decided_contract_has_no_gamma(option, model):
    assert MC.greeks(option, model, order=2).gamma == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("option", [CALL, am.Digital("call", 100, 1), CONTINUOUS], ids=["call", "digital", "barrier"])
def test_second_order_intervals_cover_the_truth(option):
    # Conditioned, a digital has no noise left to cover.
    runs = [am.MonteCarlo(2**15, seed, conditioning=False).greeks(option, MARKET, order=2) for seed in range(200)]
    shares = coverage(runs, second(am.Analytic().greeks(option, MARKET, order=2)))
    assert all(0.91 <= share <= 0.99 for share in shares.values()), shares


def test_a_ladder_of_gammas_and_what_is_refused():
    def gamma(spot):
        return MC.greeks(CALL, MARKET.replace(spot=spot), order=2).gamma

    assert jax.vmap(gamma)(jnp.array([90.0, 100.0]))[1] == pytest.approx(gamma(100.0), rel=1e-5)
    with pytest.raises(am.InputError, match="outside jit"):
        jax.jit(gamma)(100.0)
    with pytest.raises(am.InputError, match="order is 3"):
        MC.greeks(CALL, MARKET, order=3)
