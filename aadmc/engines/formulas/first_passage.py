"""When a Brownian motion with drift first falls to a barrier below its start."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from aadmc.core.types import Array
from aadmc.engines.formulas.normal import PEAK_DENSITY, normal_cdf, weighted_cdf

# This many terms reach a rate times maturity of -20. Past that the result is NaN, which engines refuse.
_SERIES_TERMS = 64
_LOWEST_DECAY = -20.0
# The closed form takes the root of the decay, so it serves only above this.
_HIGHEST_DECAY = 0.05
# A barrier this many deviations away is never hit at the drifts that the series serves.
_UNREACHABLE = 40.0


class Passage(NamedTuple):
    """A motion from 0 over one unit of time. `barrier` is below 0, and `deviation` above."""

    barrier: Array
    drift: Array
    deviation: Array

    def ends_above(self, level: Array) -> Array:
        return normal_cdf((self.drift - level) / self.deviation)

    def ends_below(self, level: Array) -> Array:
        return normal_cdf((level - self.drift) / self.deviation)

    def ends_between(self, low: Array, high: Array) -> Array:
        # A difference of two small tails keeps its digits.
        side = jnp.where(self.drift > low, 1.0, -1.0)
        upper, lower = (normal_cdf(side * (level - self.drift) / self.deviation) for level in (high, low))
        return side * (upper - lower)

    def hits_and_ends_above(self, level: Array) -> Array:
        """The reflection principle, for a level at or above the barrier."""
        barrier, drift, deviation = self
        log_density = -((drift - level) ** 2 / 2 + 2 * barrier * (barrier - level)) / deviation**2
        return weighted_cdf((drift + 2 * barrier - level) / deviation, 2 * barrier * drift / deviation**2, log_density)

    def paid_at_hit(self, interest: Array) -> Array:
        """The value of one unit paid at a hit, where `interest` is the rate over the unit of time."""
        decay = (self.drift / self.deviation) ** 2 / 2 + interest
        return lax.cond(decay > _HIGHEST_DECAY, lambda: _closed_form(self, interest), lambda: _series(self, decay))


def _closed_form(passage: Passage, interest: Array) -> Array:
    barrier, drift, deviation = passage
    speed = jnp.sqrt(drift**2 + 2 * interest * deviation**2)
    # The two exponents are (drift +- speed) / variance. One of them cancels, so it comes from their product.
    side = jnp.where(drift > 0, 1.0, -1.0)
    far_sum = drift + side * speed
    exponents = jnp.stack([far_sum / deviation**2, -2 * interest / far_sum])
    ends = (barrier + side * speed * jnp.array([1.0, -1.0])) / deviation
    return weighted_cdf(ends, barrier * exponents, -(((barrier - drift) / deviation) ** 2) / 2 - interest).sum()


def _series(passage: Passage, decay: Array) -> Array:
    """Removes the drift by a change of measure, and expands exp(-decay * hit time) in the time's moments."""
    distance = jnp.minimum(-passage.barrier / passage.deviation, _UNREACHABLE)
    edge = 2 * PEAK_DENSITY * distance * jnp.exp(-(distance**2) / 2)

    def add_term(state: Array, n: Array) -> tuple[Array, None]:
        total, coefficient, moment = state
        coefficient, moment = -coefficient * decay / n, (edge - distance**2 * moment) / (2 * n - 1)
        return (total + coefficient * moment, coefficient, moment), None

    chance = 2 * normal_cdf(-distance)
    (total, _, _), _ = lax.scan(add_term, (chance, jnp.ones_like(chance), chance), jnp.arange(1.0, _SERIES_TERMS))
    return jnp.where(decay < _LOWEST_DECAY, jnp.nan, total) * jnp.exp(-distance * passage.drift / passage.deviation)
