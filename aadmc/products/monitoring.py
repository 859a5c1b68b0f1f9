"""Watches a path for a barrier, on dates or continuously. Every barrier product is built on this.

Cash paid at the hit is worth  D(last) H(last) + sum over dates k of (D(k) - D(k+1)) H(k),  where D
discounts and H(k) says whether the barrier is hit by date k. The sum is small, so each path takes one
random term of it. That is unbiased, and keeps smoothing and discounting out of the loop over dates.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.protocol import Dates, Now
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount, log_discount
from aadmc.products.product import Setting

# A log-return that no path reaches.
_FAR = 1e5


class Watch(NamedTuple):
    """A barrier's terms. `level` is a log-return."""

    level: Array
    width: Array
    dates: Dates
    rate: PyTree
    #: The first date that lies ahead, and whether the barrier is hit already. Today is never smoothed.
    first: Array
    breached: Array


def watch(setting: Setting, schedule: Any, side: float, barrier: Array) -> Watch:
    """The terms for a barrier below (side +1) or above (side -1) the spot."""
    dates, level = setting.dates(schedule), setting.log_level(barrier)
    today = dates.starts_today() & (dates.time(dates.count) > 0)
    breached = today & (side * (setting.spot - barrier) <= 0)
    return Watch(level, setting.width(dates.interval()), dates, setting.rate, today.astype(jnp.int32), breached)


def _sampled_date(watch: Watch, uniform: Array) -> Array:
    return jnp.minimum((uniform * watch.dates.count).astype(jnp.int32), watch.dates.count - 1)


def _paid_on_dates(watch: Watch, alive: Array, sampled: Array, alive_at_sampled: Array) -> Array:
    """The value of one unit paid on the first date at which the barrier has been hit."""
    count = watch.dates.count
    this, following, last = (discount(watch.rate, watch.dates.time(n)) for n in (sampled + 1, sampled + 2, count))
    return last * (1.0 - alive) + count * (this - following) * (1.0 - alive_at_sampled)


class _Extreme(NamedTuple):
    so_far: Array
    sampled: Array
    by_sampled: Array


class OnDates(NamedTuple):
    """Tracks the running extreme, and smooths the indicator once, on that."""

    #: +1 for a barrier below the spot, -1 for one above.
    side: float

    def init(self, watch: Watch, uniform: Array) -> _Extreme:
        # A path that stops before its sampled date has hit the barrier.
        hit = -self.side * _FAR
        return _Extreme(jnp.where(watch.breached, hit, -hit), _sampled_date(watch, uniform), hit)

    def observe(self, watch: Watch, state: _Extreme, now: Now) -> _Extreme:
        extreme = (jnp.minimum if self.side > 0 else jnp.maximum)(state.so_far, now.log_return)
        if watch.dates.table is not None:
            extreme = jnp.where(now.index < watch.first, state.so_far, extreme)
        return _Extreme(extreme, state.sampled, jnp.where(now.index == state.sampled, extreme, state.by_sampled))

    def alive(self, watch: Watch, state: _Extreme) -> Array:
        return smooth_step(self.side * (state.so_far - watch.level), watch.width)

    def dead(self, watch: Watch, state: _Extreme) -> Array:
        return self.side * (state.so_far - watch.level) <= -watch.width

    def paid_at_hit(self, watch: Watch, state: _Extreme) -> Array:
        alive_at_sampled = self.alive(watch, state._replace(so_far=state.by_sampled))
        return _paid_on_dates(watch, self.alive(watch, state), state.sampled, alive_at_sampled)


class _Bridge(NamedTuple):
    """One step, by its distances from the barrier, and the chance of being alive before it."""

    start: Array
    end: Array
    variance: Array
    alive: Array

    def alive_after(self) -> Array:
        inside = (self.start > 0) & (self.end > 0)
        exponent = ratio(2.0 * self.start * self.end, self.variance, 1e3)
        return self.alive * jnp.where(inside, 1.0 - jnp.exp(-jnp.maximum(exponent, 0.0)), 0.0)

    def mean_discount(self, first: Array, last: Array, uniform: Array) -> Array:
        """The discount at a hit, given the log-discounts at the step's two ends.

        t / (1 - t) at a bridge's first hit is inverse Gaussian. One normal gives two candidate times
        (Michael, Schucany and Haas, 1976), and weighting both keeps the result smooth.
        """
        near, far = jnp.maximum(self.start, 0.0), jnp.abs(self.end)
        spread = lax.erf_inv(uniform) ** 2 * self.variance
        scale = near * far + spread + root(spread * (spread + 2.0 * near * far))
        early, late = ratio(near**2, near**2 + scale), ratio(scale, scale + far**2, 1.0)
        early, late = (jnp.exp(first + (last - first) * fraction) for fraction in (early, late))
        return late + ratio(scale, scale + near * far, 1.0) * (early - late)


class _Survival(NamedTuple):
    alive: Array
    sampled: Array
    uniform: Array
    sampled_step: _Bridge


class Continuously(NamedTuple):
    """Weights each step by the chance that a Brownian bridge across it misses the barrier."""

    side: float

    def init(self, watch: Watch, uniform: Array) -> _Survival:
        sampled = _sampled_date(watch, uniform)
        return _Survival(
            1.0, sampled, jnp.clip(uniform * watch.dates.count - sampled, 0.0, 1 - 1e-7), _Bridge(0.0, 0.0, 0.0, 0.0)
        )

    def observe(self, watch: Watch, state: _Survival, now: Now) -> _Survival:
        start, end = (self.side * (x - watch.level) for x in (now.previous, now.log_return))
        bridge = _Bridge(start, end, now.variance, state.alive)
        kept = (jnp.where(now.index == state.sampled, *pair) for pair in zip(bridge, state.sampled_step, strict=True))
        return state._replace(alive=bridge.alive_after(), sampled_step=_Bridge(*kept))

    def alive(self, watch: Watch, state: _Survival) -> Array:
        return state.alive

    def dead(self, watch: Watch, state: _Survival) -> Array:
        return state.alive <= 0

    def paid_at_hit(self, watch: Watch, state: _Survival) -> Array:
        bridge, alive_after = state.sampled_step, state.sampled_step.alive_after()
        first, last = (log_discount(watch.rate, watch.dates.time(state.sampled + n)) for n in (0, 1))
        sooner = bridge.mean_discount(first, last, state.uniform) - jnp.exp(last)
        within_step = watch.dates.count * (bridge.alive - alive_after) * sooner
        return _paid_on_dates(watch, state.alive, state.sampled, alive_after) + within_step
