import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special
from scipy import stats
from support import MARKET, PATHS, W1, assert_figures, assert_within

import aadmc as am
from examples.own_model import model as shifted_model

MC = am.MonteCarlo(PATHS)
STRIKE = {"strike": 100}


def at_maturity(function, terms=STRIKE):
    return am.Payoff(1.0, lambda terms, state, now: function(now.spot, terms["strike"]), terms=terms)


def test_a_copy_of_the_daily_barrier_has_its_true_greeks_and_stops_early():
    def alive(terms, low):
        return am.above(low, jnp.log(terms["barrier"]))

    copy = am.Payoff(
        maturity=1.0,
        dates=365,
        on_date=lambda terms, low, now: (jnp.minimum(low, now.log_spot), 0.0),
        at_maturity=lambda terms, low, now: alive(terms, low) * jnp.maximum(now.spot - terms["strike"], 0),
        state=1e3,
        terms={"strike": 100, "barrier": 95},
        settled=lambda terms, low: alive(terms, low) == 0,
    )
    risk, built_in = (am.MonteCarlo(500_000, sampler="pseudo").greeks(each, MARKET) for each in (copy, W1))
    assert risk.backend == "fused"
    assert_figures(risk, price=6.105072, delta=1.038554, vega=1.714169, rho=36.39343)
    assert risk.stderr.delta < 1.3 * built_in.stderr.delta
    assert_within(risk.gradient.product.terms["barrier"], built_in.gradient.product.barrier, risk.stderr.delta, 2)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
def test_widths_follow_the_units_of_the_condition(scale):
    digital = am.Payoff(1.0, lambda terms, state, now: am.above(terms * (now.spot - 100), 0), terms=scale)
    risk = MC.greeks(digital, MARKET)
    assert_figures(risk, price=0.532325, delta=0.018762)
    assert risk.stderr.delta < 0.01 * risk.delta


def test_widths_follow_the_correlation_of_a_spread():
    model = am.BlackScholes([100, 99], 0.2, 0.0, correlation=0.995)
    risk = MC.greeks(am.Payoff(1.0, lambda terms, state, now: am.above(now.spot[0], now.spot[1])), model)
    deviation = 0.2 * (2 * 0.005) ** 0.5
    d = np.log(100 / 99) / deviation
    assert_figures(risk, price=stats.norm.cdf(d), delta=stats.norm.pdf(d) / deviation / np.array([100, -99]))


def test_a_target_redemption_forward_matches_a_plain_simulation():
    def each_month(terms, gains, now):
        gain, loss = jnp.maximum(now.spot - 1.08, 0), jnp.maximum(1.08 - now.spot, 0)
        return gains + gain, am.below(gains, terms) * (gain - 2 * loss)

    normals = np.random.default_rng(0).standard_normal((400_000, 12))
    times = np.arange(1, 13) / 12

    def plain(spot):
        spots = spot * np.exp((0.015 - 0.09**2 / 2) * times + 0.09 * np.cumsum(normals, 1) / 12**0.5)
        gains = np.maximum(spots - 1.08, 0)
        return ((np.cumsum(gains, 1) - gains < 0.15) * (gains - 2 * np.maximum(1.08 - spots, 0))) @ np.exp(
            -0.04 * times
        )

    risk = am.MonteCarlo(10**6).greeks(
        am.Payoff(1, None, 12, each_month, 0, 0.15), am.BlackScholes(1.1, 0.09, 0.04, 0.025)
    )
    for name, sample in (("price", plain(1.1)), ("delta", (plain(1.102) - plain(1.098)) / 0.004)):
        assert_within(getattr(risk, name), sample.mean(), np.hypot(getattr(risk.stderr, name), stats.sem(sample)))


def test_conditions_on_today_or_on_the_time_are_exact():
    def coupon(terms, state, now):
        return state, am.above(now.spot, 99.999) * am.below(now.time, 0.5001)

    risk = MC.greeks(am.Payoff(1, dates=[0, 0.5, 0.5002], on_date=coupon), MARKET)
    later = am.Analytic().greeks(am.Digital("call", 99.999, 0.5), MARKET)
    assert_figures(risk, price=1 + later.price, delta=later.delta)


@pytest.mark.parametrize(
    "function",
    [
        lambda s, k: jnp.where(s > k, 1.0, 0.0),
        lambda s, k: (s > k) * s,
        lambda s, k: jnp.where(s > k, s, 0.0),
        lambda s, k: jnp.where(s > k + 5, s - k, 0.0),
        lambda s, k: jnp.sign(s - k),
        lambda s, k: jnp.floor(s / k),
        lambda s, k: jnp.heaviside(s - k, 0.0),
        lambda s, k: s.astype(int),
        lambda s, k: s % 10,
        lambda s, k: jnp.interp(s, jnp.array([100.0, 120.0]), jnp.array([10.0, 20.0]), left=0.0),
        lambda s, k: jax.lax.cond(s > k, lambda: 1.0, lambda: 0.0),
        lambda s, k: jnp.arange(2.0)[jnp.argmax(jnp.stack([s, k]))],
        lambda s, k: (am.above(s, k) > 0.5) * 1.0,
        lambda s, k: jnp.searchsorted(jnp.array([90.0, 110.0]), s) * 1.0,
    ],
)
def test_greeks_of_a_hard_jump_are_refused(function):
    with pytest.raises(am.InputError, match=r"test_payoff\.py.*am\.above"):
        MC.greeks(at_maturity(function), MARKET)


def test_a_jump_carried_in_the_state_is_refused_under_grad_but_has_a_price():
    def watch(terms, hit, now):
        return jnp.where(now.spot > 100, 1.0, hit), 0.0

    option = am.Payoff(1.0, lambda terms, hit, now: hit, 1, watch, 0.0)
    assert_figures(MC.bump(option, MARKET, size=0.01), price=0.532325, delta=0.018762)
    with pytest.raises(am.InputError, match=r"am\.above"):
        jax.grad(MC.price, argnums=1)(option, MARKET)


def test_comparisons_that_only_bend_the_payoff_are_accepted():
    def three_calls(s, k):
        return (
            (jnp.where(s > k, k * (s / k - 1), 0 * (s - k)) + (s >= k) * (s - k) + jnp.where(s < k, k, s) - k)
            / 3
            * (k > 0)
        )

    assert_figures(MC.greeks(at_maturity(three_calls), MARKET), price=10.450584, delta=0.636831, vega=37.524035)


@pytest.mark.parametrize(
    ("on_date", "at_maturity", "message"),
    [
        (lambda terms, s, now: (s, jnp.where(am.above(now.spot, 90), 1.0, 0.0)), None, r"w \* a \+ \(1 - w\) \* b"),
        (lambda terms, s, now: (s, 1.0 if now.spot > 90 else 0.0), None, "Python's `if`"),
        (
            lambda terms, s, now: ((s[0] + am.above(now.spot, 90), s[1]), 0),
            lambda terms, s, now: am.above(s[0], 103),
            r"test_payoff\.py.*width=0\.5",
        ),
        (lambda terms, s, now: now.spot, None, r"pair: \(new state, cash"),
        (lambda terms, s, now: (s[0], 0), None, "must be like `state`"),
        (lambda terms, s, now: (s, jnp.ones(2)), None, "must be one number"),
    ],
)
def test_mistakes_in_a_payoff_name_their_fix(on_date, at_maturity, message):
    with pytest.raises(am.InputError, match=message):
        MC.price(am.Payoff(1.0, at_maturity, 4, on_date, (100.0, 1.0)), MARKET)


def test_a_count_of_conditions_takes_a_width():
    def count(terms, days, now):
        return days + am.above(now.spot, 100), 0.0

    both = am.Payoff(1.0, lambda terms, days, now: am.above(days, 1.5, width=0.5), 2, count, 0.0)
    barrier = am.Touch("no-touch", 100, 1.0, "down", 2)
    truth = am.MonteCarlo(PATHS, seed=1).greeks(barrier, MARKET)
    assert_figures(MC.greeks(both, MARKET), price=truth.price, delta=truth.delta)


def test_a_quantity_that_rests_on_its_level_has_a_price_but_no_greeks():
    option = at_maturity(lambda s, k: am.above(jnp.maximum(s - k, 0), 0))
    assert_within(MC.price(option, MARKET), 0.532325, 0.48 / PATHS**0.5)
    with pytest.raises(FloatingPointError, match="rest exactly on its level"):
        MC.greeks(option, MARKET)


def test_a_primitive_that_does_not_lower_falls_back_and_is_named():
    option = at_maturity(lambda s, k: jnp.exp(special.gammaln(s / k + 1) - special.gammaln(s / k)))
    risk = am.MonteCarlo(10_000).greeks(option, MARKET)
    assert risk.backend == "xla" and "lgamma" in risk.fallback and "lgamma" in str(risk)
    assert_figures(risk, price=1, delta=0.01)
    with pytest.raises(am.InputError, match="lgamma"):
        am.MonteCarlo(10_000, backend="fused").greeks(option, MARKET)


def test_changing_terms_or_state_does_not_recompile(compilations):
    option = am.Payoff(
        1.0, None, 3, lambda terms, total, now: (total + now.spot, terms[now.index] * total), 0, [1, 2, 3]
    )
    MC.price(option, MARKET)
    compilations.clear()
    assert MC.price(option.replace(terms=[1, 0, 0], state=5), MARKET) == pytest.approx(5 * np.exp(-0.05 / 3))
    assert not compilations


def test_bad_fields_are_named():
    with pytest.raises(am.InputError, match=r"terms\['strike'\] is nan"):
        at_maturity(jnp.maximum, {"strike": float("nan")})
    with pytest.raises(am.InputError, match=r"function of \(terms, state, now\)"):
        am.Payoff(1.0, lambda spot: spot)


def test_a_model_of_ones_own_has_its_closed_form():
    # The shifted spot is lognormal, so the call is a Black-Scholes call on it.
    strike = 100 + 100 * np.exp(0.03)
    truth = am.Analytic().greeks(am.European("call", strike, 1), am.BlackScholes(200, 0.1, 0.03))
    risk = MC.greeks(am.European("call", 100, 1), shifted_model)
    assert risk.backend == "fused"
    assert_figures(risk, price=truth.price, delta=truth.delta)
    assert_within(risk.gradient.model.vol, truth.vega, risk.stderr.gradient.model.vol)


def digital(strike):
    return am.Analytic().greeks(am.Digital("call", strike, 1), MARKET)


@pytest.mark.parametrize(
    ("function", "strikes"),
    [
        (lambda s, k: am.above(s, k - 1) * am.below(s, k + 1), {99: 1, 101: -1}),
        (lambda s, k: am.above(s, k - 5) * am.below(s, k + 5), {95: 1, 105: -1}),
        (lambda s, k: am.below(abs(s - k), 1), {99: 1, 101: -1}),
        (lambda s, k: am.above(s, k) * am.above(2 * s, 2 * k), {100: 1}),
        (lambda s, k: jnp.maximum(am.above(s, k), 0), {100: 1}),
    ],
)
def test_conditions_that_interfere_are_narrowed_until_right(function, strikes):
    names = ("price", "delta", "vega")
    truths = {name: sum(sign * getattr(digital(k), name) for k, sign in strikes.items()) for name in names}
    assert_figures(am.MonteCarlo(10**6).greeks(at_maturity(function), MARKET), **truths)


def test_narrowing_is_the_same_under_jit_and_for_bumps():
    option = at_maturity(lambda s, k: am.above(s, k) ** 2)
    risk = MC.greeks(option, MARKET)
    price, gradient = jax.jit(jax.value_and_grad(MC.price, argnums=1))(option, MARKET)
    assert (float(price), float(gradient.spot)) == pytest.approx((risk.price, risk.delta), rel=1e-3)
    assert MC.bump(option, MARKET, inputs="spot").price == pytest.approx(risk.price, rel=1e-6)


@pytest.mark.parametrize(
    "on_date",
    [
        lambda terms, s, now: ((s[0], jnp.minimum(s[1], am.above(now.spot, 95))), 0),
        lambda terms, s, now: ((low := jnp.minimum(s[0], now.spot), s[1] * am.above(low, 95)), 0),
    ],
    ids=["least weight", "product over a running minimum"],
)
def test_every_way_to_write_a_knock_out_is_right(on_date):
    option = am.Payoff(1, lambda terms, s, now: s[1] * jnp.maximum(now.spot - 100, 0), 12, on_date, (np.inf, 1.0))
    assert_figures(am.MonteCarlo(2**18).greeks(option, MARKET), price=7.830854, delta=0.8713177, vega=15.19098)


def test_a_drawdown_has_no_delta():
    def highest(terms, high, now):
        return jnp.maximum(high, now.spot), 0

    option = am.Payoff(1, lambda terms, high, now: am.below(now.spot, 0.99 * high), 12, highest, 0.0)
    assert_figures(am.MonteCarlo(2**18).greeks(option, MARKET), delta=0, slack=1e-6)


def test_a_hard_test_for_settling_is_refused():
    def lowest(terms, low, now):
        return jnp.minimum(low, now.spot), 0

    option = am.Payoff(
        1, lambda terms, low, now: am.above(low, 95), 12, lowest, np.inf, settled=lambda terms, low: low < 95
    )
    with pytest.raises(am.InputError, match=r"`settled`.*exactly 0 or 1"):
        MC.greeks(option, MARKET)


def test_too_few_entries_for_the_dates_are_refused():
    with pytest.raises(FloatingPointError, match="fewer entries"):
        MC.price(am.Payoff(1, None, 4, lambda terms, state, now: (state, terms[now.index]), terms=[1, 2, 3]), MARKET)


SETTINGS = {"cash": 1.0}


def test_a_change_to_what_a_function_captures_is_seen(monkeypatch):
    class Contract:
        scale = 1.0

        def pay(self, terms, state, now):
            return self.scale * extra * SETTINGS["cash"]

    contract, extra, market = Contract(), 1.0, MARKET.replace(rate=0)
    option = am.Payoff(1.0, contract.pay)
    prices = [MC.price(option, market)]
    extra = 2.0
    prices.append(MC.price(option, market))
    monkeypatch.setitem(SETTINGS, "cash", 3.0)
    prices.append(MC.price(option, market))
    contract.scale = 5.0
    assert [*prices, MC.price(option, market)] == [1, 2, 6, 30]
    with pytest.raises(am.InputError, match="pass that number in `terms`"):
        jax.grad(lambda k: MC.price(am.Payoff(1.0, lambda terms, state, now: k * now.spot), market))(1.0)


def test_a_model_that_jumps_needs_its_likelihood():
    class Default(type(shifted_model)):
        def factors(self):
            return am.Factors(1, 1)

        def step(self, coefficients, state, noise):
            move = super().step(coefficients, state, noise)
            drop = jnp.where(noise.uniforms[0] < coefficients["carry"], 0.1, 0.0)
            return move._replace(state=move.state | {"growth": move.state["growth"] - drop})

    with pytest.raises(am.InputError, match=r"test_payoff\.py.*has_likelihood"):
        MC.greeks(am.European("call", 100, 1), Default(100, 0.03, 0.1, 100))
