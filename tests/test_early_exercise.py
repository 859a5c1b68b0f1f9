"""Early exercise by regression, against published tables, QuantLib and the trees."""

import jax
import numpy as np
import pytest
from support import MARKET, assert_figures, assert_within, coverage

import aadmc as am
from benchmarks.peers.quantlib_options import Contract, finite_differences, integral_equation
from examples.own_model import ShiftedLognormal

MC = am.MonteCarlo(100_000)
PUT = am.American("put", 40, 1)
CLASSIC = am.BlackScholes(36, 0.2, 0.06)
GREEKS = ("delta", "vega", "rho")
# Longstaff and Schwartz (2001), Table 1, recomputed on a grid: by spot, then vol 0.2 and 0.4, then one year and two.
TABLE = {
    36: [[4.4778, 4.8402], [7.1013, 8.5068]],
    38: [[3.2501, 3.7448], [6.1476, 7.668]],
    40: [[2.3141, 2.8846], [5.312, 6.9171]],
    42: [[1.617, 2.2124], [4.5825, 6.2443]],
    44: [[1.1099, 1.6898], [3.9477, 5.6412]],
}
# Andersen and Broadie (2004), Table 2: assets, spot, and the 95% interval for a max-call.
MAX_CALLS = {
    2: [(90, 8.053, 8.082), (100, 13.892, 13.934), (110, 21.316, 21.359)],
    5: [(90, 16.602, 16.655), (100, 26.109, 26.292), (110, 36.704, 36.832)],
}
MAX_CALL = am.Bermudan("call", 100, 3, 9, on="best")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_near(risk, truth, names=GREEKS):
    """The price within sampling error, and each Greek within that or 1%."""
    assert_figures(risk, price=truth["price"], slack=1e-6)
    for name in names:
        allowed = max(4 * getattr(risk.stderr, name), 0.01 * abs(truth[name]), 1e-6)
        assert_within(getattr(risk, name), truth[name], 0, slack=allowed, label=name)


@pytest.mark.parametrize("years", [1, slow(2)])
def test_the_table_of_longstaff_and_schwartz(years):
    errors = []
    for spot, by_vol in TABLE.items():
        for vol, by_years in zip((0.2, 0.4), by_vol, strict=True):
            engine = MC.replace(seed=len(errors))
            risk = engine.greeks(am.Bermudan("put", 40, years, 50 * years), am.BlackScholes(spot, vol, 0.06))
            errors.append((risk.price - by_years[years - 1]) / risk.stderr.price)
    assert np.abs(errors).max() < 4 and abs(np.mean(errors)) < 1.2


@pytest.mark.slow
@pytest.mark.parametrize("assets", [2, 5])
def test_the_max_calls_of_andersen_and_broadie(assets):
    for spot, low, high in MAX_CALLS[assets]:
        risk = am.MonteCarlo(250_000).greeks(MAX_CALL, am.BlackScholes([spot] * assets, 0.2, 0.05, 0.1, 0.0))
        assert low - 3 * risk.stderr.price < risk.price < high + 3 * risk.stderr.price
        assert_within(risk.delta, risk.delta.mean(), risk.stderr.delta)


@pytest.mark.parametrize(
    "contract",
    [
        Contract("put", 36, 40, 365, 0.2, 0.06),
        Contract("put", 33.5, 40, 365, 0.2, 0.06),
        Contract("put", 52, 40, 365, 0.2, 0.06),
        Contract("put", 100, 110, 1825, 0.35, 0.08, 0.02),
        Contract("put", 100, 100, 3650, 0.8, 0.05),
        Contract("put", 0.28, 0.5, 8, 1.7, 0.05),
        Contract("put", 9e4, 1e5, 90, 0.3, 0.01),
        slow(Contract("call", 44, 40, 365, 0.25, 0.03, 0.06)),
    ],
    ids=str,
)
def test_an_american_matches_quantlib(contract):
    assert_near(MC.greeks(*contract.inputs()), integral_equation(contract))


@pytest.mark.slow
@pytest.mark.parametrize(
    "contract",
    [
        Contract("put", 38, 40, 365, 0.2, 0.06, dividends=((110, 1), (290, 1))),
        Contract("call", 42, 40, 365, 0.2, 0.06, dividends=((110, 1.5), (290, 1.5))),
        Contract("put", 38, 40, 365, 0.3, 0.06, exercise=(30, 100, 110, 300, 365)),
    ],
    ids=str,
)
def test_dividends_and_listed_dates_match_quantlib(contract):
    assert_near(am.MonteCarlo(500_000).greeks(*contract.inputs()), finite_differences(contract))


def test_second_order_matches_the_tree():
    risk, tree = (engine.greeks(PUT, CLASSIC.replace(spot=40), order=2) for engine in (MC, am.Binomial(1000)))
    names = ("gamma", "vanna", "volga", "theta")
    assert_near(risk, {name: getattr(tree, name) for name in ("price", *names)}, names)


@pytest.mark.slow
def test_intervals_cover_the_truth_so_they_hold_the_noise_of_the_policy():
    contract = Contract("put", 36, 40, 365, 0.2, 0.06)
    runs = [am.MonteCarlo(50_000, seed).greeks(*contract.inputs()) for seed in range(200)]
    truth = integral_equation(contract)
    shares = coverage(runs, {name: truth[name] for name in ("price", *GREEKS)})
    assert all(0.91 <= share <= 0.99 for share in shares.values()), shares


@pytest.mark.slow
@pytest.mark.parametrize(("spot", "truth"), [(9, 1.107621), (10, 0.520030)])
def test_heston_matches_ikonen_and_toivanen(spot, truth):
    model = am.Heston(spot, 0.1, 0.0625, 5, 0.16, 0.9, 0.1)
    assert_figures(MC.greeks(am.American("put", 10, 0.25), model), price=truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [am.LocalVol(36, 0.06, [0, 1], [20, 60], np.full((2, 2), 0.2)), ShiftedLognormal(36, 0.06, 0.2, 0)],
    ids=["local", "own"],
)
def test_other_models_that_reduce_to_black_scholes(model):
    truth = integral_equation(Contract("put", 36, 40, 365, 0.2, 0.06))
    assert_near(MC.greeks(PUT, model), truth, ("delta", "rho"))


@pytest.mark.slow
def test_an_exchange_option_is_a_put_in_the_other_assets_units():
    model = am.BlackScholes([36, 40], [0.3, 0.2], 0.01, [0.0, 0.06], correlation=0.75)
    risk = MC.greeks(am.American("put", 0, 1, weights=[1, -1]), model)
    truth = integral_equation(Contract("put", 36, 40, 365, 0.2, 0.06))
    assert_figures(risk, price=truth["price"])
    assert risk.delta[0] == pytest.approx(truth["delta"], rel=0.015)


@pytest.mark.slow
def test_exercise_on_an_ex_date_gains_no_correction():
    option, model = am.American("put", 100, 5), am.BlackScholes(50, 0.25, 0.05, dividends=am.CashDividends([0.05], [2]))
    assert_figures(
        am.MonteCarlo(250_000).greeks(option, model), errors=3, price=float(am.Binomial(2000).price(option, model))
    )


@pytest.mark.slow
def test_an_american_call_comes_before_a_dividend_of_today():
    option, model = am.American("call", 100, 1), am.BlackScholes(130, 0.2, 0.05, dividends=am.CashDividends([0], [15]))
    assert [float(engine.price(option, model)) for engine in (MC, am.Binomial(1000))] == pytest.approx([30, 30])


def test_exercise_today_counts():
    assert_figures(MC.greeks(PUT, CLASSIC.replace(spot=25)), price=15, delta=-1, vega=0, rho=0, slack=1e-5)
    assert_figures(MC.greeks(PUT.replace(maturity=0), CLASSIC), price=4, delta=-1, slack=1e-5)
    assert MC.price(am.Bermudan("put", 40, 1, 50), CLASSIC.replace(spot=25)) < 14.97


@pytest.mark.slow
def test_a_bermudan_counts_today_only_if_it_is_listed():
    deep = CLASSIC.replace(spot=25)
    assert MC.price(am.Bermudan("put", 40, 1, [0, 0.5]), deep) == pytest.approx(15)
    assert MC.price(am.Bermudan("put", 40, 1, [0.25, 0.5]), deep) < 14.5


@pytest.mark.parametrize("rate", [0.0, -0.02])
def test_a_put_is_european_unless_the_rate_is_positive(rate):
    model = CLASSIC.replace(rate=rate)
    truth = am.Analytic().greeks(am.European("put", 40, 1), model)
    assert_near(MC.greeks(PUT, model), truth.headline | {"price": truth.price}, ("delta", "vega"))


@pytest.mark.parametrize(
    ("changes", "price"),
    [
        ({"spot": 400}, 0),
        ({"vol": 0}, 4),
        ({"vol": 1e-4}, 4),
        ({"vol": 0, "rate": -0.05}, 40 * np.exp(0.05) - 36),
        # The spot falls until the yield lost on it equals the interest lost on the strike.
        ({"vol": 0, "spot": 21, "dividend_yield": 0.12}, 40 / 1.05 - 21 / 1.05**2),
    ],
)
def test_a_certain_outcome(changes, price):
    assert_figures(MC.greeks(PUT, CLASSIC.replace(**changes)), price=price, slack=1e-4)


def test_an_american_is_never_below_the_european_or_the_intrinsic_value():
    rng = np.random.default_rng(0)
    for _ in range(15):
        option = PUT.replace(strike=rng.uniform(20, 60), maturity=rng.uniform(0.02, 4))
        model = am.BlackScholes(36, rng.uniform(0.03, 0.7), rng.uniform(-0.03, 0.12), rng.uniform(0, 0.08))
        risk, european = MC.greeks(option, model), am.European("put", option.strike, option.maturity)
        floor = max(float(am.Analytic().price(european, model)), option.strike - 36)
        assert risk.price >= floor - 4 * risk.stderr.price - 1e-4


def test_numbers_do_not_recompile_and_jax_gives_the_same_greeks(compilations):
    risk = MC.greeks(PUT, CLASSIC)
    compilations.clear()
    MC.replace(seed=4).greeks(PUT.replace(strike=41, maturity=0.7), CLASSIC.replace(vol=0.3))
    assert not compilations
    assert jax.grad(MC.price, argnums=1)(PUT, CLASSIC).spot == pytest.approx(risk.delta, abs=risk.stderr.delta)


@pytest.mark.slow
def test_jit_the_other_back_end_and_bumps_agree():
    option = am.Bermudan("put", 40, 1, 20)
    risk = MC.greeks(option, CLASSIC)
    assert jax.jit(jax.grad(MC.price, argnums=1))(option, CLASSIC).spot == pytest.approx(
        risk.delta, abs=risk.stderr.delta
    )
    assert_figures(MC.replace(backend="xla").greeks(option, CLASSIC), errors=0.2, price=risk.price, vega=risk.vega)
    assert_figures(MC.bump(option, CLASSIC, size=0.01), price=risk.price, delta=risk.delta, vega=risk.vega)


@pytest.mark.parametrize(
    ("option", "model", "truth", "widest"),
    [
        (am.Bermudan("put", 40, 1, 50), CLASSIC, 4.4778, 0.02),
        slow(MAX_CALL, am.BlackScholes([100, 100], 0.2, 0.05, 0.1, 0.0), 13.902, 0.1),
        slow(PUT, CLASSIC.replace(spot=25), 15, 0.01),
    ],
)
def test_the_dual_bound_brackets_the_truth_closely(option, model, truth, widest):
    bounds = MC.bounds(option, model, outer=128)
    assert bounds.lower - 4 * bounds.lower_stderr - 1e-5 <= truth <= bounds.upper + 4 * bounds.upper_stderr + 1e-5
    assert 0 <= bounds.upper - bounds.lower < widest


def test_bounds_refuse_what_they_cannot_do():
    with pytest.raises(am.InputError, match="only an American or a Bermudan"):
        MC.bounds(am.European("put", 100, 1), MARKET)
    with pytest.raises(am.InputError, match="inner is 0"):
        MC.bounds(PUT, MARKET, inner=0)
