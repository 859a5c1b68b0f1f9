"""Continuously monitored single barriers under Black-Scholes.

Log-returns are flipped for an upper barrier, so that the barrier always lies below the start.
"""

import jax.numpy as jnp

from aadmc.core.types import Array
from aadmc.engines.formulas.black import NO_DEVIATION, log_moneyness
from aadmc.engines.formulas.first_passage import Passage
from aadmc.engines.formulas.vanillas import deviation_at, european_price, horizon
from aadmc.market.curves import zero_rate
from aadmc.models.black_scholes import BlackScholes
from aadmc.products.barrier import Barrier


def barrier_price(option: Barrier, model: BlackScholes) -> Array:
    market, deviation = horizon(option, model), deviation_at(option.maturity, model)
    side, knocks_in = 1.0 if option.knock.startswith("down") else -1.0, option.knock.endswith("in")
    interest = zero_rate(model.rate, option.maturity) * option.maturity
    barrier, strike = (-side * log_moneyness(model.spot, level) for level in (option.barrier, option.strike))

    # With the barrier touched already, or no variance, whether and when it is hit is known today.
    touched = (option.breached.count > 0) | (side * (model.spot - option.barrier) <= 0)
    known = touched | (deviation <= NO_DEVIATION)
    hit_later = ~touched & (side * market.carry <= barrier)
    hit, vanilla = touched | hit_later, european_price(option, model)

    # Harmless stand-ins keep NaN out of the derivatives where the outcome is known.
    deviation = jnp.where(known, 1.0, deviation)
    passage = Passage(jnp.where(known, -1.0, barrier), side * (market.carry - deviation**2 / 2), deviation)
    # The asset is received under its own measure, and the strike paid under that of cash.
    both_measures = passage._replace(drift=passage.drift + side * deviation**2 * jnp.array([1.0, 0.0]))
    received, paid = _exercise_chance(both_measures, strike, option.sign == side, knocks_in)
    payoff = market.discount * option.sign * (market.forward * received - option.strike * paid)

    if knocks_in:
        missed = passage.ends_above(passage.barrier) - passage.hits_and_ends_above(passage.barrier)
        rebate = option.rebate * market.discount
        return jnp.where(known, jnp.where(hit, vanilla, rebate), payoff + rebate * missed)
    hit_time = jnp.where(hit_later, barrier, 0.0) / jnp.where(hit_later, side * market.carry, 1.0)
    known_value = jnp.where(hit, option.rebate * jnp.exp(-interest * hit_time), vanilla)
    return jnp.where(known, known_value, payoff + option.rebate * passage.paid_at_hit(jnp.where(known, 1.0, interest)))


def _exercise_chance(passage: Passage, strike: Array, pays_above: bool, knocks_in: bool) -> Array:
    """The chance that the option is alive and in the money at maturity."""
    barrier = passage.barrier
    low, high = jnp.where(strike > barrier, barrier, strike), jnp.where(strike > barrier, strike, barrier)
    if pays_above:
        bounced = passage.hits_and_ends_above(high)
        return passage.ends_between(low, barrier) + bounced if knocks_in else passage.ends_above(high) - bounced
    bounced = passage.hits_and_ends_above(barrier) - passage.hits_and_ends_above(high)
    return passage.ends_below(low) + bounced if knocks_in else passage.ends_between(barrier, high) - bounced
