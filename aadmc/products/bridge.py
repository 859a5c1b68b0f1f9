"""Watches a path for barriers continuously, by the chance that a Brownian bridge crosses one in each step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.protocol import Now
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array
from aadmc.market.curves import log_discount
from aadmc.products.monitoring import Watch


class _Step(NamedTuple):
    """One step, by its distances from each barrier, and the chance of being alive before it."""

    start: Array
    end: Array
    variance: Array
    alive: Array

    def alive_after(self) -> Array:
        def crossing(product: Array) -> Array:
            return jnp.exp(-jnp.maximum(ratio(2.0 * product, self.variance, 1e3), 0.0))

        survival = 1.0 - crossing(self.start * self.end).sum()
        if len(self.start) == 2:
            # The next two images. Steps are short enough, against the corridor, for the rest to vanish.
            corridor = self.start.sum()
            survival += crossing(corridor * (self.start[::-1] + self.end)).sum()
        return self.alive * jnp.where(((self.start > 0) & (self.end > 0)).all(), jnp.maximum(survival, 0.0), 0.0)

    def mean_discount(self, first: Array, last: Array, uniform: Array) -> Array:
        """The discount at a hit, given the log-discounts at the step's two ends.

        t / (1 - t) at a bridge's first hit is inverse Gaussian. One normal gives two candidate times
        (Michael, Schucany and Haas, 1976), and weighting both keeps the result smooth.
        """
        likelier = (self.start * self.end)[0] <= (self.start * self.end)[-1]
        start, end = (jnp.where(likelier, each[0], each[-1]) for each in (self.start, self.end))
        near, far = jnp.maximum(start, 0.0), jnp.abs(end)
        spread = lax.erf_inv(uniform) ** 2 * self.variance
        scale = near * far + spread + root(spread * (spread + 2.0 * near * far))
        early, late = ratio(near**2, near**2 + scale), ratio(scale, scale + far**2, 1.0)
        early, late = (jnp.exp(first + (last - first) * fraction) for fraction in (early, late))
        return late + ratio(scale, scale + near * far, 1.0) * (early - late)


class _Survival(NamedTuple):
    alive: Array
    sampled: Array
    uniform: Array
    sampled_step: _Step


class Continuously(NamedTuple):
    """Has the methods of `OnDates`. Its dates are the simulation's steps."""

    sides: tuple[float, ...]

    def init(self, watch: Watch, uniform: Array) -> _Survival:
        sampled, nowhere = watch.sampled_date(uniform), jnp.zeros(len(self.sides))
        spare = jnp.clip(uniform * watch.dates.count - sampled, 0.0, 1 - 1e-7)
        return _Survival(jnp.where(watch.breached, 0.0, 1.0), sampled, spare, _Step(nowhere, nowhere, 0.0, 0.0))

    def observe(self, watch: Watch, state: _Survival, now: Now) -> _Survival:
        step = _Step(
            self._margins(watch, now.previous), self._margins(watch, now.log_return), now.variance, state.alive
        )
        kept = jax.tree.map(lambda new, old: jnp.where(now.index == state.sampled, new, old), step, state.sampled_step)
        return state._replace(alive=step.alive_after(), sampled_step=kept)

    def _margins(self, watch: Watch, log_return: Array) -> Array:
        return jnp.array(self.sides) * (log_return - watch.levels)

    def alive(self, watch: Watch, state: _Survival, now: Now) -> Array:
        if watch.width is None:
            return state.alive
        # A jump at maturity, such as a dividend, has no later step to notice it.
        return state.alive * smooth_step(self._margins(watch, now.log_return).min(), watch.width)

    def dead(self, watch: Watch, state: _Survival) -> Array:
        return state.alive <= 0

    def paid_at_hit(self, watch: Watch, state: _Survival, now: Now) -> Array:
        step, alive_after = state.sampled_step, state.sampled_step.alive_after()
        first, last = (log_discount(watch.rate, watch.dates.time(state.sampled + n)) for n in (0, 1))
        sooner = step.mean_discount(first, last, state.uniform) - jnp.exp(last)
        within_step = watch.dates.count * (step.alive - alive_after) * sooner
        return watch.paid_on_dates(self.alive(watch, state, now), state.sampled, alive_after) + within_step
