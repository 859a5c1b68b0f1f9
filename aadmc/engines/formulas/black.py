"""Black's formulas for a lognormal underlying. `sign` is +1 for a call and -1 for a put.

`deviation` is that of the underlying's logarithm at maturity, and `moneyness` is log(forward / strike).
"""

import jax.numpy as jnp

from aadmc.core.guarded import ratio
from aadmc.core.types import Array
from aadmc.engines.formulas.normal import PEAK_DENSITY, normal_cdf

#: A deviation up to this is none at all, as in `guarded.ratio`.
NO_DEVIATION = 1e-18
# Far more than the largest variance that the inputs allow.
_OUT_OF_REACH = 1e6


def log_moneyness(level: Array, strike: Array) -> Array:
    """log(level / strike), kept finite at a strike of 0."""
    return jnp.where(strike > 0, jnp.log(level / jnp.where(strike > 0, strike, 1.0)), _OUT_OF_REACH)


def black_vanilla(sign: Array, forward: Array, strike: Array, moneyness: Array, deviation: Array) -> Array:
    """A call or put. Discount both `forward` and `strike` for its value today.

    With no deviation and at the money, delta and vega are their limits, and gamma, which has none, is 0.
    """
    centre = ratio(moneyness, deviation)
    received, paid = (normal_cdf(sign * (centre + shift)) for shift in (deviation / 2, -deviation / 2))
    exercised = jnp.where(moneyness == 0, 0.5, sign * moneyness > 0)
    certain = exercised * sign * (forward - strike) + (moneyness == 0) * PEAK_DENSITY * forward * deviation
    return jnp.where(deviation > NO_DEVIATION, sign * forward * received - sign * strike * paid, certain)


def black_digital(sign: Array, moneyness: Array, deviation: Array) -> Array:
    """The chance of ending strictly in the money."""
    chance = normal_cdf(sign * (ratio(moneyness, deviation) - deviation / 2))
    return jnp.where(deviation > NO_DEVIATION, chance, sign * moneyness > 0)
