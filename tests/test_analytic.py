"""The closed forms against QuantLib, published tables, quadrature and their own limits."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import QuantLib as ql
from references import HARD_HESTON, HAUG_BARRIERS, LEWIS_HESTON
from scipy import integrate, stats

import aadmc as am

ENGINE = am.Analytic()
MARKET = am.BlackScholes(100, 0.2, 0.05)
CALL = am.European("call", 100, 1)
HESTON = am.Heston(100, 0.05, 0.04, 1.5, 0.04, 0.3, -0.7)
RATES, VOLS = am.ZeroCurve([0.5, 2], [0.01, 0.04]), am.VolCurve([0.5, 2], [0.3, 0.2])
KINDS = ("call", "put")
KNOCKS = {
    "down-out": ql.Barrier.DownOut,
    "down-in": ql.Barrier.DownIn,
    "up-out": ql.Barrier.UpOut,
    "up-in": ql.Barrier.UpIn,
}
FORMS = [(kind, knock) for kind in KINDS for knock in KNOCKS]


def barrier(kind, knock, level, strike=100, maturity=1, rebate=0):
    return am.Barrier(kind, strike, maturity, level, knock, "continuous", rebate)


def price(product, model):
    # Through `greeks`, which also refuses a Greek that is not finite.
    return ENGINE.greeks(product, model).price


def slopes(risk):
    return np.array(jax.tree.leaves(risk.gradient))


def random_cases(seed, count):
    """A model, a strike, a maturity in whole days, and how far a barrier lies in log-spot."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        model = am.BlackScholes(100, rng.uniform(0.08, 0.7), rng.uniform(0, 0.1), rng.uniform(-0.05, 0.1))
        yield model, rng.uniform(60, 150), rng.integers(5, 2000) / 365, rng.uniform(0.01, 0.4)


def in_quantlib(product, model):
    today = ql.Settings.instance().evaluationDate
    days = ql.Actual365Fixed()
    curves = [ql.YieldTermStructureHandle(ql.FlatForward(today, r, days)) for r in (model.dividend_yield, model.rate)]
    vol = ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), model.vol, days))
    process = ql.BlackScholesMertonProcess(ql.QuoteHandle(ql.SimpleQuote(model.spot)), *curves, vol)
    exercise = ql.EuropeanExercise(today + round(product.maturity * 365))
    terms = (ql.Option.Call if product.kind == "call" else ql.Option.Put, product.strike)
    digital = isinstance(product, am.Digital)
    payoff = ql.CashOrNothingPayoff(*terms, product.payout) if digital else ql.PlainVanillaPayoff(*terms)
    if isinstance(product, am.Barrier):
        option = ql.BarrierOption(KNOCKS[product.knock], product.barrier, product.rebate, payoff, exercise)
        option.setPricingEngine(ql.AnalyticBarrierEngine(process))
    else:
        option = ql.VanillaOption(payoff, exercise)
        option.setPricingEngine(ql.AnalyticEuropeanEngine(process))
    return option


def quantlib_slopes(product, model):
    """Five-point differences in every input but the maturity, which QuantLib takes in whole days."""

    def slope(side, name):
        value = getattr(side, name)
        step = 1e-5 * max(abs(value), 1)
        moved = [side.replace(**{name: value + n * step}) for n in (-2, -1, 1, 2)]
        prices = [in_quantlib(*((each, model) if side is product else (product, each))).NPV() for each in moved]
        return np.dot(prices, [1, -8, 8, -1]) / (12 * step)

    return [slope(side, name) for side in (product, model) for name in side.leaf_fields if name != "maturity"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("style", [am.European, lambda *terms: am.Digital(*terms, payout=7)])
def test_vanillas_and_digitals_match_quantlib(kind, style):
    for model, strike, maturity, _ in random_cases(1, 20):
        product = style(kind, strike, maturity)
        risk, truth = ENGINE.greeks(product, model), in_quantlib(product, model)
        terms, market = risk.gradient
        assert (risk.price, risk.delta, risk.vega, risk.rho) == pytest.approx(
            (truth.NPV(), truth.delta(), truth.vega(), truth.rho()), abs=1e-10
        )
        assert (-terms.maturity, terms.strike, market.dividend_yield) == pytest.approx(
            (truth.theta(), truth.strikeSensitivity(), truth.dividendRho()), abs=1e-9
        )


@pytest.mark.parametrize(("kind", "knock"), FORMS)
def test_barriers_match_quantlib(kind, knock):
    for model, strike, maturity, distance in random_cases(2, 12):
        product = barrier(kind, knock, 100 * math.exp(distance if "up" in knock else -distance), strike, maturity, 2.5)
        risk = ENGINE.greeks(product, model)
        assert risk.price == pytest.approx(in_quantlib(product, model).NPV(), abs=1e-10)
        assert np.delete(slopes(risk), 1) == pytest.approx(quantlib_slopes(product, model), abs=1e-6)


def test_barriers_match_haug():
    for row in HAUG_BARRIERS:
        product = barrier(row.kind, row.knock, row.barrier, row.strike, row.maturity, row.rebate)
        model = am.BlackScholes(row.spot, row.vol, row.rate, row.dividend_yield)
        assert price(product, model) == pytest.approx(row.price, abs=1e-4), row


def test_parities_hold_for_prices_and_greeks():
    def figures(product, model):
        risk = ENGINE.greeks(product, model)
        return np.array([risk.price, risk.delta, risk.vega, risk.rho])

    for model, strike, maturity, distance in random_cases(3, 20):
        cash, asset = math.exp(-model.rate * maturity), math.exp(-model.dividend_yield * maturity)
        bond = np.array([cash, 0, 0, -maturity * cash])
        call, put = (figures(am.European(kind, strike, maturity), model) for kind in KINDS)
        assert call - put == pytest.approx(np.array([100 * asset, asset, 0, 0]) - strike * bond, abs=1e-10)
        assert sum(figures(am.Digital(kind, strike, maturity), model) for kind in KINDS) == pytest.approx(bond)
        for side, level in (("down", 100 * math.exp(-distance)), ("up", 100 * math.exp(distance))):
            pair = (figures(barrier("put", f"{side}-{end}", level, strike, maturity), model) for end in ("in", "out"))
            assert sum(pair) == pytest.approx(put, abs=1e-10)


@pytest.mark.parametrize(
    ("vol", "rate", "dividend_yield", "maturity"),
    [
        (0.2, -0.03, -0.04, 2),
        (0.05, -0.01, -0.01, 30),
        (0.3, -0.5, -0.5, 10),
        (0.5, 0, -0.125, 1),
        (0.1, -0.02, 0.1, 1),
    ],
)
@pytest.mark.parametrize(("kind", "knock", "level"), [("put", "down-out", 90), ("call", "up-out", 115)])
def test_rebate_at_negative_rates_matches_quadrature(vol, rate, dividend_yield, maturity, kind, knock, level):
    def truth(vol, rate):
        distance, drift = math.log(level / 100), rate - dividend_yield - vol**2 / 2

        def paid(t):
            return math.exp(-rate * t) * abs(distance) / t * stats.norm.pdf(distance, drift * t, vol * math.sqrt(t))

        return integrate.quad(paid, 0, maturity, epsabs=0, epsrel=1e-12)[0]

    # Struck at the barrier, the option itself is worthless.
    product = barrier(kind, knock, level, level, maturity, rebate=1)
    risk, step = ENGINE.greeks(product, am.BlackScholes(100, vol, rate, dividend_yield)), 1e-6
    assert risk.price == pytest.approx(truth(vol, rate), rel=1e-10)
    assert risk.vega == pytest.approx((truth(vol + step, rate) - truth(vol - step, rate)) / (2 * step), abs=1e-6)
    assert risk.rho == pytest.approx((truth(vol, rate + step) - truth(vol, rate - step)) / (2 * step), abs=1e-6)


@pytest.mark.parametrize(
    ("product", "spot", "value", "delta"),
    [
        (am.European("call", 90, 0), 100, 10, 1),
        (am.European("put", 90, 0), 100, 0, 0),
        (am.European("call", 100, 0), 100, 0, 0.5),
        (am.Digital("call", 1, 0), 1.02, 1, 0),
        (am.Digital("call", 100, 0), 100, 0, 0),
        (am.Digital("put", 100, 0), 100, 0, 0),
        (barrier("call", "down-out", 95, 90, 0, rebate=3), 100, 10, 1),
        (barrier("call", "down-out", 100, 90, 0, rebate=3), 100, 3, 0),
        (barrier("put", "up-in", 105, 110, 0, rebate=3), 100, 3, 0),
        (barrier("put", "up-in", 100, 110, 0, rebate=3), 100, 10, -1),
    ],
)
def test_zero_maturity_gives_the_payoff(product, spot, value, delta):
    risk = ENGINE.greeks(product, MARKET.replace(spot=spot))
    assert (risk.price, risk.delta, risk.vega, risk.rho) == pytest.approx((value, delta, 0, 0))


@pytest.mark.parametrize("vol", [0, 1e-8, 1e-4])
@pytest.mark.parametrize(("kind", "knock"), FORMS)
def test_tiny_vol_follows_the_forward(vol, kind, knock):
    sign = 1 if kind == "call" else -1

    def truth(strike, maturity, level, rebate, spot, vol, rate, dividend_yield):
        hit_time = np.log(level / spot) / (rate - dividend_yield)
        hit = 0 < hit_time.real < maturity.real
        payoff = sign * (spot * np.exp(-dividend_yield * maturity) - strike * np.exp(-rate * maturity))
        if hit == knock.endswith("in"):
            return payoff
        return rebate * np.exp(-rate * (hit_time if hit else maturity))

    for rate in (0.1, -0.1):
        for distance in (0.03, 0.3):
            level = 100 * math.exp(distance if "up" in knock else -distance)
            inputs = barrier(kind, knock, level, 100 - 25 * sign, rebate=3), am.BlackScholes(100, vol, rate, 0.01)
            risk, values = ENGINE.greeks(*inputs), np.array(jax.tree.leaves(inputs))
            complex_steps = [truth(*(values + step)).imag / 1e-20 for step in 1e-20j * np.eye(8)]
            assert risk.price == pytest.approx(truth(*values), abs=1e-12 + 100 * vol**2)
            assert slopes(risk) == pytest.approx(complex_steps, abs=1e-11 + 10 * vol)


@pytest.mark.parametrize("vol", [0, 1e-8, 1e-4])
def test_vega_at_the_money_survives_zero_vol(vol):
    for product in (CALL, barrier("call", "down-out", 90)):
        risk = ENGINE.greeks(product, am.BlackScholes(100, vol, 0))
        assert (risk.delta, risk.vega) == pytest.approx((0.5, 100 / math.sqrt(2 * math.pi)), abs=1e-6 + vol)


def test_tiny_vol_with_the_forward_on_the_barrier():
    # The reflected term is exp(5e5) times a probability. The hit time is inverse Gaussian.
    vol, distance = 1e-4, math.log(1.05)
    mean, shape = distance / (distance - vol**2 / 2), (distance / vol) ** 2
    chance = stats.invgauss.cdf(1, mean / shape, scale=shape)
    model = am.BlackScholes(100, vol, 0, -distance)
    assert price(barrier("call", "up-out", 105, 200, rebate=1), model) == pytest.approx(chance, abs=1e-9)
    assert price(barrier("call", "up-in", 105, 200, rebate=1), model) == pytest.approx(1 - chance, abs=1e-9)


@pytest.mark.parametrize(("side", "level"), [("down", 100), ("down", 120), ("up", 100), ("up", 1e-3)])
@pytest.mark.parametrize("vol", [0, 1e-8, 0.2])
def test_a_touched_barrier_has_knocked(side, level, vol):
    model = MARKET.replace(vol=vol)
    out, alive = (ENGINE.greeks(barrier("call", f"{side}-{end}", level, rebate=3), model) for end in ("out", "in"))
    assert [out.price, *slopes(out)] == [3, 0, 0, 0, 1, 0, 0, 0, 0]
    vanilla = ENGINE.greeks(CALL, model)
    assert [alive.price, *slopes(alive)] == pytest.approx([vanilla.price, *np.insert(slopes(vanilla), 2, [0, 0])])


def test_zero_and_far_strikes():
    cash = math.exp(-0.05)
    for strike in (0, 1e-9):
        call = ENGINE.greeks(CALL.replace(strike=strike), MARKET)
        assert (call.price, call.delta, call.vega, call.gradient.product.strike) == pytest.approx((100, 1, 0, -cash))
        assert price(am.European("put", strike, 1), MARKET) == 0
        assert price(am.Digital("call", strike, 1), MARKET) == pytest.approx(cash)
        for side, level in (("down", 90), ("up", 120)):
            pair = [price(barrier("call", f"{side}-{end}", level, strike), MARKET) for end in ("in", "out")]
            assert sum(pair) == pytest.approx(100)
    assert price(am.European("put", 1e9, 1), MARKET) == pytest.approx(1e9 * cash - 100, rel=1e-14)
    tail = stats.lognorm(0.2, scale=100 * math.exp(0.03))
    truth = cash * integrate.quad(tail.sf, 1000, 3000, epsabs=0)[0]
    assert price(CALL.replace(strike=1000), MARKET) == pytest.approx(truth, rel=1e-8, abs=0)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_prices_scale_with_the_currency(scale):
    base = ENGINE.greeks(barrier("call", "up-out", 130, rebate=2), MARKET)
    product = barrier("call", "up-out", 130 * scale, 100 * scale, rebate=2 * scale)
    risk = ENGINE.greeks(product, MARKET.replace(spot=100 * scale))
    assert (risk.price / scale, risk.delta, risk.vega / scale) == pytest.approx((base.price, base.delta, base.vega))


def test_second_and_third_derivatives_of_a_call():
    def value(spot):
        return ENGINE.price(CALL, MARKET.replace(spot=spot))

    d1 = 0.35
    gamma = stats.norm.pdf(d1) / 20
    for second in (jax.hessian(value), jax.jit(jax.hessian(value))):
        assert float(second(100.0)) == pytest.approx(gamma)
    third = jax.grad(jax.grad(jax.grad(value)))
    assert float(third(100.0)) == pytest.approx(-gamma * (1 + d1 / 0.2) / 100)
    with pytest.raises(NotImplementedError, match="order 3"):
        jax.grad(third)(100.0)


@pytest.mark.parametrize("model", [MARKET, am.BlackScholes(100, 0.2, -0.03, -0.04), MARKET.replace(vol=1e-8)])
def test_barrier_hessian_matches_differences_of_the_gradient(model):
    product, point = barrier("call", "up-out", 104, 90, rebate=3), np.array([model.spot, model.vol, model.rate])

    def moved(x):
        return model.replace(spot=x[0], vol=x[1], rate=x[2])

    with jax.enable_x64(True):
        hessian = np.asarray(jax.jacfwd(jax.jacfwd(lambda x: ENGINE.price(product, moved(x))))(point))
    for row, step in zip(hessian, np.diag(1e-5 * np.abs(point) + 1e-9), strict=True):
        up, down = (slopes(ENGINE.greeks(product, moved(point + move)))[4:7] for move in (step, -step))
        assert row == pytest.approx((up - down) / (2 * step.sum()), rel=1e-5, abs=1e-5)


def test_price_composes_with_transformations():
    spots = jnp.array([90.0, 95.0, 100.0, 120.0])

    def value(spot):
        return ENGINE.price(CALL, MARKET.replace(spot=spot))

    risks = [ENGINE.greeks(CALL, MARKET.replace(spot=spot)) for spot in spots.tolist()]
    ladder = jax.vmap(jax.value_and_grad(value))
    for function in (ladder, jax.jit(ladder)):
        np.testing.assert_allclose(function(spots), np.transpose([(r.price, r.delta) for r in risks]), rtol=1e-6)
    assert float(jax.jvp(value, (100.0,), (2.0,))[1]) == pytest.approx(2 * risks[2].delta)


def test_precision_is_float64_unless_asked():
    truth = in_quantlib(CALL, MARKET).NPV()
    assert ENGINE.price(CALL, MARKET).dtype == np.float64
    assert float(ENGINE.price(CALL, MARKET)) == pytest.approx(truth, abs=1e-13)
    assert np.asarray(am.Analytic("float32").price(CALL, MARKET)).item() == np.float32(truth).item()
    with pytest.raises(am.InputError, match="Analytic dtype"):
        am.Analytic("float16")


@pytest.mark.parametrize("engine", [ENGINE, am.Analytic(jnp.float32)])
def test_bump_agrees_with_greeks_and_errors_are_zero(engine):
    product = barrier("call", "down-out", 95, rebate=1)
    exact, bumped = engine.greeks(product, MARKET), engine.bump(product, MARKET)
    # A price rounded at 1e-13, over a bump of 2e-6, leaves some 1e-8 in a slope of any size.
    assert slopes(bumped) == pytest.approx(slopes(exact), rel=1e-7, abs=5e-8)
    for risk in (exact, bumped):
        assert not np.any([risk.stderr.price, risk.stderr.vega, *slopes(risk.stderr)])
    assert "closed form" in repr(exact)


def test_new_numbers_do_not_recompile(compilations):
    def run(number):
        inputs = barrier("call", "down-out", 90 + number, maturity=number), MARKET.replace(vol=0.1 * number)
        return ENGINE.price(*inputs), ENGINE.greeks(*inputs)

    run(1)
    compilations.clear()
    run(2)
    assert not compilations


def test_heston_tables():
    for row in LEWIS_HESTON:
        model = am.Heston(row.spot, row.rate, row.v0, row.kappa, row.theta, row.xi, row.rho, row.dividend_yield)
        prices = [price(am.European(kind, row.strike, row.maturity), model) for kind in KINDS]
        assert prices == pytest.approx([row.call, row.put], abs=1e-9)
    for row in HARD_HESTON:
        model = am.Heston(row.spot, row.rate, row.v0, row.kappa, row.theta, row.xi, row.rho)
        assert price(am.European("call", row.strike, row.maturity), model) == pytest.approx(row.call, abs=1e-7)
    assert price(CALL.replace(maturity=0.02), HESTON) == pytest.approx(1.177516, abs=1e-6)
    hard = ENGINE.greeks(am.European("put", 100, 1), am.Heston(100, 0, 0.04, 0.5, 0.04, 1, -0.9))
    market = hard.gradient.model
    assert (hard.price, market.v0, market.theta, market.xi, market.rho) == pytest.approx(
        (4.403, 60.21, 24.75, -2.708, 2.608), rel=3e-4
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_heston_digital_is_the_slope_in_the_strike(kind):
    slope = ENGINE.greeks(am.European(kind, 105, 1), HESTON).gradient.product.strike
    assert price(am.Digital(kind, 105, 1, payout=7), HESTON) == pytest.approx(7 * abs(slope), abs=1e-9)


@pytest.mark.parametrize("style", [am.European, am.Digital])
@pytest.mark.parametrize("model", [MARKET, HESTON])
def test_curves_and_a_late_payment(style, model):
    curves = {"rate": RATES, "dividend_yield": am.ZeroCurve([1], [0.01]), "dividends": am.CashDividends([], [])}
    numbers = {"rate": 0.02, "dividend_yield": 0.01}
    if model is MARKET:
        curves["vol"], numbers["vol"] = VOLS, math.sqrt(0.045 + (0.08 - 0.045) / 3)
    risk = ENGINE.greeks(style("call", 95, 1, payment=1.5), model.replace(**curves))
    flat, delay = ENGINE.greeks(style("call", 95, 1), model.replace(**numbers)), math.exp(0.02 - 0.03 * 1.5)
    assert (risk.price, risk.delta, risk.rho) == pytest.approx(
        (delay * flat.price, delay * flat.delta, delay * (flat.rho - 0.5 * flat.price)), abs=1e-9
    )
    assert risk.gradient.product.payment == pytest.approx(-(0.03 + 1.5 * 0.02) * risk.price)


@pytest.mark.parametrize("knock", ["down-out", "down-in"])
def test_a_late_payment_delays_all_but_a_rebate_at_the_hit(knock):
    product = barrier("call", knock, 90, rebate=3)
    at_hit = price(product, MARKET) - price(product.replace(rebate=0), MARKET) if knock == "down-out" else 0
    truth = at_hit + math.exp(-0.05 * 0.5) * (price(product, MARKET) - at_hit)
    assert price(product.replace(payment=1.5), MARKET) == pytest.approx(truth, abs=1e-12)


def test_a_breached_barrier_has_knocked():
    out, alive = (barrier("call", f"down-{end}", 90, rebate=3).replace(breached=True) for end in ("out", "in"))
    out, alive, vanilla = (ENGINE.greeks(product, MARKET) for product in (out, alive, CALL))
    assert [out.price, *slopes(out)] == [3, 0, 0, 0, 1, 0, 0, 0, 0]
    assert [alive.price, *slopes(alive)] == pytest.approx([vanilla.price, *np.insert(slopes(vanilla), 2, [0, 0])])


class Capped(am.European):
    def value(self, terms, state, now):
        return jnp.minimum(terms.on(now.spot), 10.0)


class Shifted(am.BlackScholes):
    shift: float = 0.0


@pytest.mark.parametrize(
    ("product", "model", "field"),
    [
        (am.Barrier("call", 100, 1, 95, "down-out", 365), MARKET, "Barrier monitoring is 365"),
        (am.Barrier("call", 100, 1, 95, "down-out", [0.5, 1]), MARKET, "Barrier monitoring is"),
        (Capped("call", 100, 1), MARKET, "product is 'Capped'"),
        (CALL, Shifted(100, 0.2, 0.05), "model is 'Shifted'"),
        (CALL, am.LocalVol(100, 0.05, [0], [100], [[0.2]]), "model is 'LocalVol'"),
        (barrier("call", "down-out", 90), HESTON, "product is 'Barrier'"),
        (barrier("call", "down-out", 90), MARKET.replace(vol=VOLS), "vol is 'a VolCurve'"),
        (barrier("call", "down-out", 90), MARKET.replace(rate=RATES), "rate is 'a ZeroCurve'"),
        (barrier("call", "down-out", 90), MARKET.replace(dividend_yield=RATES), "dividend_yield is 'a ZeroCurve'"),
        (CALL, MARKET.replace(spot=[100, 90], correlation=0), "only for one asset"),
        (CALL, MARKET.replace(dividends=am.CashDividends([0.5], [1])), "cash dividends"),
        (CALL, HESTON.replace(dividends=am.CashDividends([0.5], [1])), "cash dividends"),
    ],
)
def test_inputs_without_a_formula_are_refused(product, model, field):
    for method in (ENGINE.price, ENGINE.greeks, ENGINE.bump, jax.jit(ENGINE.price)):
        with pytest.raises(am.InputError, match=f"{field}.*MonteCarlo"):
            method(product, model)
