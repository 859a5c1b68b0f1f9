"""Trees against QuantLib, closed forms and each other. Most tests share one engine, and so its compilations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import MARKET, all_figures

import aadmc as am
from benchmarks.peers.quantlib_options import Contract, finite_differences, integral_equation, random_americans

TREE = am.Binomial(1000)
PUT = am.American("put", 100, 1)
TOLERANCES = {"price": 0.002, "delta": 0.002, "gamma": 0.005, "vega": 0.002, "rho": 0.002, "theta": 0.002}
CURVES = am.BlackScholes(
    100, am.VolCurve([0.25, 1, 2], [0.3, 0.24, 0.22]), am.ZeroCurve([0.3, 2], [0.02, 0.06]), am.ZeroCurve([1], [0.01])
)


def figures(product, model, engine=TREE):
    risk = engine.greeks(product, model, order=2)
    return {name: getattr(risk, name) for name in TOLERANCES}


def assert_close(found, truth, floors=None, label=""):
    """Each figure within its tolerance of itself, or of its floor if that is larger."""
    for name, tolerance in TOLERANCES.items():
        size = np.maximum(np.abs(truth[name]), (floors or {}).get(name, 1e-9))
        assert np.all(np.abs(found[name] - truth[name]) <= tolerance * size), (name, found[name], truth[name], label)


def floors_for(contract):
    """A fifth of each figure at the money. Figures pass through zero, and no grid is relatively right there."""
    spot, years = contract.spot, contract.days / 365
    deviation = contract.vol * years**0.5
    price = 0.4 * spot * deviation
    at_the_money = [price, 0.5, 0.4 / (spot * deviation), price / contract.vol, spot * years / 2, price / years / 2]
    return dict(zip(TOLERANCES, np.array(at_the_money) / 5, strict=True))


def some_days(rng, contract, most):
    return np.sort(rng.choice(np.arange(1, contract.days), rng.integers(1, most), replace=False)).tolist()


@pytest.mark.parametrize("kind", ["put", pytest.param("call", marks=pytest.mark.slow)])
def test_americans_match_quantlibs_integral_equation(kind):
    misses = []
    for contract in random_americans(11, 40, kind, reach=2.0):
        found, truth = figures(*contract.inputs()), integral_equation(contract)
        misses.append([abs(found[name] - truth[name]) / (abs(truth[name]) + 1e-6) for name in TOLERANCES])
    # Relative errors are larger where a figure is near 0: far out of the money, and beside the exercise boundary.
    shares = np.array(misses) / list(TOLERANCES.values())
    assert np.all(np.mean(shares < 1, axis=0) >= 0.95) and shares.max() < 5


@pytest.mark.parametrize(
    "contract",
    [
        Contract("put", 36, 40, 365, 0.2, 0.06),
        Contract("put", 110, 100, 60, 0.3, 0.03, 0.01),
        # With both rates negative, the exercise region has two boundaries.
        Contract("put", 95, 100, 730, 0.1, -0.01, -0.04),
    ],
)
def test_americans_match_quantlibs_finite_differences(contract):
    assert_close(figures(*contract.inputs()), finite_differences(contract))


def test_greeks_hold_up_to_the_exercise_boundary():
    # The boundary is at 80.87, and nodes there are 1.02 apart.
    for spot in (80.5, 81.1, 81.4, 82, 83, 85):
        contract = Contract("put", spot, 100, 365, 0.2, 0.05)
        assert_close(figures(*contract.inputs()), integral_equation(contract), floors_for(contract), contract)


@pytest.mark.slow
def test_an_american_call_with_cash_dividends_matches_finite_differences():
    contract = Contract("call", 100, 95, 365, 0.25, 0.04, dividends=((1, 4), (90, 2), (364, 3)))
    assert_close(figures(*contract.inputs()), finite_differences(contract, 365, 600))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "is_bermudan"), [("put", False), ("call", True)])
def test_random_dividends_and_dates_match_finite_differences(kind, is_bermudan):
    rng = np.random.default_rng(12)
    for contract in random_americans(12, 2, kind, reach=1.3):
        paid = some_days(rng, contract, 5)
        # QuantLib exercises before a dividend on the same day, and aadmc after it.
        exercise = (*(day for day in some_days(rng, contract, 6) if day not in paid), contract.days)
        dividends = tuple((day, rng.uniform(0.3, 3)) for day in paid)
        contract = contract._replace(dividends=dividends, exercise=exercise if is_bermudan else None)
        assert_close(
            figures(*contract.inputs()), finite_differences(contract, 300, 2000), floors_for(contract), contract
        )


def test_bermudans_match_longstaff_and_schwartz():
    # The puts of their Table 1 (2001), with 50 dates a year, recomputed by finite differences.
    table = {
        (36, 0.2): (4.4778, 4.8402),
        (36, 0.4): (7.1013, 8.5068),
        (38, 0.2): (3.2501, 3.7448),
        (38, 0.4): (6.1476, 7.668),
        (40, 0.2): (2.3141, 2.8846),
        (40, 0.4): (5.312, 6.9171),
        (42, 0.2): (1.617, 2.2124),
        (42, 0.4): (4.5825, 6.2443),
        (44, 0.2): (1.1099, 1.6898),
        (44, 0.4): (3.9477, 5.6412),
    }
    model = am.BlackScholes(*np.transpose(list(table)), 0.06)
    prices = TREE.price(am.Bermudan("put", 40, 1, 50), model)
    np.testing.assert_allclose(prices, np.array(list(table.values()))[:, 0], atol=6e-4)


def test_a_short_put_deep_in_the_money():
    # A case that other libraries got wrong. QuantLib's finite differences confirm the figures.
    risk = TREE.greeks(am.American("put", 0.5, 8 / 365), am.BlackScholes(0.28, 1.7, 0.05))
    assert finite_differences(Contract("put", 0.28, 0.5, 8, 1.7, 0.05), 50)["price"] == pytest.approx(
        0.220136, abs=2e-6
    )
    assert risk.price == pytest.approx(0.220136, abs=2e-6)
    assert (risk.vega, risk.rho) == pytest.approx((0.00119, -0.0028), rel=0.02)


@pytest.mark.slow
def test_a_european_under_curves_matches_the_closed_form():
    for strike, maturity in ((100, 1), (85, 0.6), (130, 3)):
        option = am.European("call", strike, maturity, payment=maturity + 0.1)
        risk, truth = (engine.greeks(option, CURVES, order=2) for engine in (TREE, am.Analytic()))
        np.testing.assert_allclose(all_figures(risk), all_figures(truth), rtol=2e-3, atol=1e-3)
        # Vanna and volga pass through zero near the money.
        for name, least in {"gamma": 0, "theta": 0, "vanna": 1e-3, "volga": 0.05}.items():
            assert getattr(risk, name) == pytest.approx(getattr(truth, name), rel=2e-3, abs=least)


def test_the_adjoint_agrees_with_bumps():
    option, model = PUT.replace(strike=[90, 110, 150]), MARKET.replace(dividend_yield=0.02)
    adjoint, bumped = TREE.greeks(option, model), TREE.bump(option, model, size=1e-6)
    np.testing.assert_allclose(all_figures(bumped), all_figures(adjoint), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(bumped.vega, adjoint.vega, rtol=1e-4, atol=1e-6)
    only = TREE.bump(option, model, inputs="spot")
    assert np.isnan(only.vega).all() and np.isfinite(only.delta).all()


@pytest.mark.slow
def test_an_american_under_curves_and_dividends_agrees_with_bumps_and_a_dense_bermudan():
    model = CURVES.replace(dividends=am.CashDividends([0.4, 0.9], [1, 1.5]))
    option = am.American("put", 105, 1.5)
    risk = TREE.greeks(option, model, order=2)
    np.testing.assert_allclose(all_figures(TREE.bump(option, model)), all_figures(risk), rtol=5e-4, atol=1e-4)
    dense = TREE.price(am.Bermudan("put", 105, 1.5, 2000), model)
    assert float(dense) == pytest.approx(risk.price, rel=2e-4)
    low, high = (TREE.greeks(option, model.replace(spot=spot)).delta for spot in (99, 101))
    assert (high - low) / 2 == pytest.approx(risk.gamma, rel=5e-3)


@pytest.mark.slow
def test_errors_fall_as_one_over_the_steps_whether_odd_or_even():
    contract = Contract("put", 100, 104, 365, 0.2, 0.05)
    truth, steps = integral_equation(contract), np.array([1000, 251])
    runs = [figures(*contract.inputs(), am.Binomial(count)) for count in steps]
    for name in TOLERANCES:
        errors = np.array([run[name] / truth[name] - 1 for run in runs])
        assert np.all(np.abs(errors) < 1 / steps), name


def test_plain_jax_agrees_with_the_kernel():
    for contract in (Contract("put", 90, 100, 365, 0.2, 0.05, 0.02), Contract("put", 80, 100, 730, 0.1, -0.01, -0.04)):
        fused, plain = (engine.greeks(*contract.inputs()) for engine in (TREE, TREE.replace(backend="xla")))
        assert (fused.backend, plain.backend) == ("fused", "xla") or jax.default_backend() != "cpu"
        np.testing.assert_allclose(all_figures(plain), all_figures(fused), rtol=1e-5)


def test_exercise_today_counts():
    risk = TREE.greeks(PUT, MARKET.replace(spot=70), order=2)
    assert (risk.price, risk.delta, risk.gradient.product.strike) == (30, -1, 1)
    assert risk.gamma == risk.vega == risk.rho == risk.theta == risk.vanna == risk.volga == 0


def test_no_time_leaves_the_payoff():
    risk = TREE.greeks(PUT.replace(maturity=0), MARKET.replace(spot=[90, 100, 110]), order=2)
    np.testing.assert_allclose(risk.price, [10, 0, 0], atol=1e-12)
    np.testing.assert_allclose([risk.delta[[0, 2]], risk.gamma[[0, 2]]], [[-1, 0], [0, 0]], atol=1e-9)


@pytest.mark.parametrize("vol", [0, 1e-7, 1e-4])
def test_a_vol_too_low_for_the_step_gives_the_best_time_to_exercise(vol):
    spot, rate, dividend_yield = np.array([[90, 0.05, 0], [101, 0.05, 0], [101, 0, 0.1], [55, 0.05, 0.1]]).T
    risk = TREE.greeks(PUT.replace(maturity=5), am.BlackScholes(spot, vol, rate, dividend_yield), order=2)
    times = np.linspace(0, 5, 5001)[:, None]
    best = np.maximum(100 * np.exp(-rate * times) - spot * np.exp(-dividend_yield * times), 0).max(axis=0)
    np.testing.assert_allclose(risk.price, best, atol=1e-4)


def test_with_no_interest_to_earn_a_put_is_european():
    model = am.BlackScholes([[60], [100], [140]], 0.3, [0, -0.02])
    american, european = TREE.greeks(PUT, model), am.Analytic().greeks(am.European("put", 100, 1), model)
    np.testing.assert_allclose(all_figures(american), all_figures(european), rtol=2e-3, atol=1e-6)


def test_an_american_is_worth_its_european_and_intrinsic_values_in_any_market():
    rng = np.random.default_rng(5)
    spot, maturity, vol = (np.exp(rng.uniform(*np.log(ends), 1000)) for ends in ((20, 500), (1e-4, 30), (1e-3, 2)))
    model = am.BlackScholes(spot, vol, *rng.uniform(-0.05, 0.15, (2, 1000)))
    risk = TREE.greeks(PUT.replace(maturity=maturity), model, order=2)
    european = am.Analytic().greeks(am.European("put", 100, maturity), model).price
    assert np.all(risk.price >= np.maximum(100 - spot, 0))
    assert np.all(risk.price >= european - 1e-3 * np.minimum(vol * maturity**0.5, 1) * 100)
    assert np.all((risk.delta <= 1e-9) & (risk.vega >= -1e-3) & (risk.gamma >= -1e-6))


def test_arrays_broadcast_and_each_entry_has_its_own_greeks():
    strikes, maturities, vols = np.array([[90.0], [110]]), np.array([0.5, 1, 2]), np.array([0.2, 0.3, 0.25])
    risk = TREE.greeks(am.American("put", strikes, maturities), MARKET.replace(vol=vols), order=2)
    assert risk.price.shape == risk.gamma.shape == risk.gradient.model.rate.shape == risk.stderr.delta.shape == (2, 3)
    one = TREE.greeks(am.American("put", 110, 1), MARKET.replace(vol=0.3), order=2)
    for name, value in one.headline.items():
        assert risk.headline[name][1, 1] == pytest.approx(value, rel=1e-9)
    assert "tree of 1,000 steps" in repr(one)


def test_price_is_an_ordinary_jax_function():
    option = PUT.replace(strike=[95, 105])
    risk = TREE.greeks(option, MARKET)
    gradient = jax.grad(lambda option, model: TREE.price(option, model).sum(), (0, 1))(option, MARKET)
    np.testing.assert_allclose(gradient[0].strike, risk.gradient.product.strike, rtol=1e-5)
    assert gradient[1].vol == pytest.approx(risk.vega.sum(), rel=1e-5)

    def at(spot):
        return TREE.price(option, MARKET.replace(spot=spot))

    np.testing.assert_allclose(jax.jvp(at, (100.0,), (2.0,))[1], 2 * risk.delta, rtol=1e-5)
    spots = jnp.array([100.0, 90, 110])
    ladder = TREE.price(option, MARKET.replace(spot=spots[:, None]))
    np.testing.assert_allclose(jax.vmap(at)(spots), ladder, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(jax.vmap(at))(spots), ladder, rtol=1e-6)
    with pytest.raises(NotImplementedError, match="order=2"):
        jax.jacfwd(jax.jacfwd(at))(100.0)


@pytest.mark.slow
def test_derivatives_work_under_jit():
    vega = TREE.greeks(PUT, MARKET).vega
    assert jax.jit(jax.grad(TREE.price, 1))(PUT, MARKET).vol == pytest.approx(vega, rel=1e-4)


def test_new_numbers_do_not_recompile(compilations):
    def run(count, dividends):
        TREE.greeks(PUT.replace(strike=np.linspace(80, 120, count), maturity=count / 100), MARKET, order=2)
        TREE.price(am.Bermudan("put", np.full(count, 90), 2, len(dividends) + 3), MARKET)
        TREE.greeks(*Contract("call", 100, 95, count, 0.25, 0.04, dividends=dividends).inputs())

    run(5, ((1, 1),))
    compilations.clear()
    run(300, ((20, 1), (50, 2), (400, 1)))
    assert not compilations


def test_dividends_today_at_maturity_after_it_and_beyond_the_spot():
    def price(*dividends, spot=100):
        return TREE.greeks(*Contract("call", spot, 95, 365, 0.25, 0.04, dividends=dividends).inputs()).price

    european = am.Analytic().greeks(am.European("call", 95, 1), am.BlackScholes(100, 0.25, 0.04)).price
    for dividend in ((400, 5), (365, 5), (100, 0)):
        assert price(dividend) == pytest.approx(european, rel=2e-4)
    assert price((0, 3), spot=103) == pytest.approx(european, rel=2e-4)
    # All that is left is to exercise just before it.
    before = am.Analytic().greeks(am.European("call", 95, 73 / 365), am.BlackScholes(100, 0.25, 0.04)).price
    assert price((73, 500)) == pytest.approx(before, rel=2e-4)


@pytest.mark.slow
def test_the_spot_drops_by_a_dividend_and_nothing_is_escrowed():
    # Escrowing the dividend would give 1.185930.
    model = am.BlackScholes(100, 0.2, 0.0, dividends=am.CashDividends([182 / 366], [20]))
    truth = finite_differences(Contract("call", 100, 100, 366, 0.2 * (365 / 366) ** 0.5, 0, 0, ((182, 20),), (366,)))
    assert truth["price"] == pytest.approx(1.6877, abs=2e-4)
    assert TREE.price(am.European("call", 100, 1), model) == pytest.approx(1.6877, rel=1e-3)
    at_maturity = model.replace(dividends=am.CashDividends([1], [20]))
    truth = float(am.Analytic().price(am.European("call", 120, 1), model.replace(dividends=None)))
    assert TREE.price(am.European("call", 100, 1), at_maturity) == pytest.approx(truth, rel=1e-3)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: am.Binomial(1), "steps is 1, but it must be from 2 to 50,000"),
        (lambda: am.Binomial(10**6), "steps is 1000000"),
        (lambda: am.American("put", [100, -1], 1), r"strike\[1\] is -1.0, but it must be at least 0"),
        (lambda: am.American("put", [1, 2], [1, 2, 3]), r"shape of American maturity is \(3,\)"),
        (lambda: am.American("put", 100, 1, payment=2), "exercise pays at once"),
        (lambda: am.Bermudan("put", 100, 1, [0.5, 2]), r"exercise\[1\] is 2.0, .*after the maturity"),
        (lambda: am.BlackScholes([90, 100], [0.1, 0.2, 0.3], 0), r"shape of BlackScholes vol is \(3,\)"),
        (lambda: TREE.price(PUT.replace(strike=[1, 2, 3]), MARKET.replace(spot=[1, 2])), "must broadcast"),
        (lambda: TREE.price(PUT.replace(strike=np.ones((10**4, 1))), MARKET.replace(spot=np.ones(10**4))), "split it"),
        (lambda: TREE.price(MARKET, PUT), "first argument must be a product"),
        (lambda: TREE.price(am.Digital("put", 100, 1), MARKET), "product is 'Digital'.*MonteCarlo"),
        (lambda: TREE.price(PUT, am.Heston(100, 0, 0.04, 1, 0.04, 0.3, 0)), "model is 'Heston'.*MonteCarlo"),
        (lambda: TREE.price(PUT, MARKET.replace(spot=[1, 2], correlation=0)), "prices only one.*MonteCarlo"),
        (lambda: TREE.price(PUT.replace(weights=[1, -1]), MARKET), "weights is"),
        (lambda: TREE.price(am.Bermudan("put", 100, 1, 10**5), MARKET), "at most 8,192: use American"),
        (lambda: TREE.greeks(PUT, MARKET, order=3), "order is 3"),
        (lambda: jax.jit(TREE.bump)(PUT, MARKET), "needs plain numbers"),
    ],
)
def test_bad_inputs_are_refused(run, message):
    with pytest.raises(am.InputError, match=message):
        run()
