"""Watches a path for barriers on its dates, and holds what that shares with continuous watching.

Cash paid at the hit is worth  D(last) H(last) + sum over dates k of (D(k) - D(k+1)) H(k),  where D
discounts and H(k) says whether a barrier is hit by date k. The sum is small, so each path takes one
random term of it. That is unbiased, and keeps smoothing and discounting out of the loop over dates.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.protocol import Dates, Now
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount

# A log-return that no path reaches.
FAR = 1e5


class Watch(NamedTuple):
    """The terms of one or two barriers. `levels` are log-returns."""

    levels: Array
    width: Array
    dates: Dates
    rate: PyTree
    #: The first date that lies ahead, and whether a barrier is hit already. Today is never smoothed.
    first: Array
    breached: Array

    def sampled_date(self, uniform: Array) -> Array:
        if self.dates.live is None:
            return 0
        return jnp.minimum((uniform * self.dates.count).astype(np.int32), self.dates.count - 1)

    def paid_on_dates(self, alive: Array, sampled: Array, alive_at_sampled: Array) -> Array:
        """The value of one unit paid on the first date that sees a hit."""
        count = self.dates.count
        this, following, last = (discount(self.rate, self.dates.time(n)) for n in (sampled + 1, sampled + 2, count))
        return last * (1.0 - alive) + count * (this - following) * (1.0 - alive_at_sampled)


class _Extremes(NamedTuple):
    #: A number for each barrier. As arrays of one, they would stop XLA fusing its steps on a GPU.
    so_far: list[Array]
    sampled: Array
    by_sampled: list[Array]


class OnDates(NamedTuple):
    """Tracks the running extremes, and smooths the indicator once, on those."""

    #: For each barrier: +1 if it lies below the spot, and -1 if above.
    sides: tuple[float, ...]

    def init(self, watch: Watch, uniform: Array) -> _Extremes:
        # A path that stops before its sampled date has hit a barrier.
        hit = [-FAR * side for side in self.sides]
        return _Extremes([jnp.where(watch.breached, each, -each) for each in hit], watch.sampled_date(uniform), hit)

    def observe(self, watch: Watch, state: _Extremes, now: Now) -> _Extremes:
        so_far, by_sampled = [], []
        for side, old, kept in zip(self.sides, state.so_far, state.by_sampled, strict=True):
            new = (jnp.minimum if side > 0 else jnp.maximum)(old, now.log_return)
            so_far.append(new if watch.dates.table is None else jnp.where(now.index < watch.first, old, new))
            by_sampled.append(jnp.where(now.index == state.sampled, so_far[-1], kept))
        return _Extremes(so_far, state.sampled, by_sampled)

    def _margins(self, watch: Watch, extremes: list[Array]) -> Array:
        return jnp.array(self.sides) * (jnp.stack(extremes) - watch.levels)

    def alive(self, watch: Watch, state: _Extremes, now: Now, *also: tuple[float, Array]) -> Array:
        """The weight of a path that hits no barrier, and is inside `also`: more levels, as (side, margin).

        This is the mean of the hard indicator over one shift of every level. Steps that were multiplied
        would shift each apart, and be biased where two levels lie within a width of each other.
        """
        margins = [*zip(self.sides, self._margins(watch, state.so_far), strict=True), *also]
        by_side = ([margin for side, margin in margins if side == wanted] for wanted in (1.0, -1.0))
        least = [functools.reduce(jnp.minimum, each) for each in by_side if each]
        steps = [smooth_step(each, watch.width) for each in least]
        return steps[0] if len(steps) == 1 else jnp.where(least[0] + least[1] > 0, steps[0] - (1.0 - steps[1]), 0.0)

    def dead(self, watch: Watch, state: _Extremes) -> Array:
        return (self._margins(watch, state.so_far) <= -watch.width).any()

    def paid_at_hit(self, watch: Watch, state: _Extremes, now: Now) -> Array:
        alive_at_sampled = self.alive(watch, state._replace(so_far=state.by_sampled), now)
        return watch.paid_on_dates(self.alive(watch, state, now), state.sampled, alive_at_sampled)
