"""One option's tree: where its nodes lie, and what happens on its dates.

The nodes are values of a martingale: for a put, the spot over its forward. A call is priced in units of that
ratio, and its nodes are the inverse. Either way exercise pays received - paid * node, which is bounded above,
and the drift is in the tables, so no probability can leave [0, 1] however low the vol.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio
from aadmc.core.rules import MAX_YEARS
from aadmc.core.types import Array
from aadmc.engines.trees.dates import Dates, dates_of
from aadmc.engines.trees.exercise import ROUNDING, best_of
from aadmc.engines.trees.interpolation import interpolate
from aadmc.engines.trees.levels import MARGIN, REACH, Levels, Rights, half_width
from aadmc.market.curves import ZeroCurve, log_discount, zero_rate
from aadmc.market.vols import VolCurve, total_variance
from aadmc.products.american import American

# With no vol at all, this variance keeps the nodes apart.
_LEAST_VARIANCE = 1e-18
# A dividend leaves at least this share of the spot.
_LEAST_LEFT = 1e-12
# Past this variance, extrapolating above the window would magnify rounding, and the values there are flat.
_FLAT_VARIANCE = 20.0
_LARGEST_EXPONENT = 200.0
_BLOCK = 32


class Segment(NamedTuple):
    """The stretch up to one date. It has equal steps, as fine as those of a whole tree that ends on that date."""

    start: Array
    end: Array
    steps: Array
    #: The logarithm of an up move, less the drift.
    move: Array
    #: The logarithm of the middle node at the start.
    centre: Array
    #: The variance of a segment too short for one step, and otherwise 0.
    leftover: Array
    #: The dividend at the end, as a share of the forward.
    drop: Array
    listed: Array
    is_last: Array


def first_vol(vol: Any) -> Array:
    return vol.vols[0] if isinstance(vol, VolCurve) else vol


def _variances(vol: Any, dates: Dates) -> Array:
    floor = _LEAST_VARIANCE * lax.stop_gradient(ratio(dates.times, dates.times[-1], 1.0))
    return total_variance(vol, dates.times) + floor


class Lattice(NamedTuple):
    """Its methods are written for one option, and mapped over a batch."""

    product: Any
    model: Any
    #: The time at which the tree starts. It is 0, and its derivative is the Black-Scholes equation's in time.
    now: Array
    #: After any dividend today.
    spot: Array
    exercisable_today: Array
    #: The index of the last segment.
    last: Array

    @staticmethod
    def plan(inputs: Any, anchor: Any, clocks: Array, steps: int, capacity: int) -> tuple["Lattice", Segment]:
        """The lattice and its segments. Their order and their steps are those that `anchor` would have.

        `clocks` holds two zeros to differentiate in: how much closer the dates have come, and `now`.
        """
        (product, model), (elapsed, now) = inputs, clocks
        dates = dates_of(inputs, anchor, capacity)
        spot = jnp.maximum(model.spot - dates.dividend_today, _LEAST_LEFT * model.spot)
        today = dates.listed_today | isinstance(product, American)
        lattice = Lattice(product, model, now, spot, today, dates.last)

        fixed = _variances(anchor[1].vol, dates_of(anchor, anchor, capacity))
        counts = jnp.floor(steps * jnp.diff(fixed, prepend=0.0) / fixed + 1e-6).clip(0).astype(np.int32)
        ends = dates.times - elapsed
        reached = _variances(model.vol, dates._replace(times=ends)) - now * first_vol(model.vol) ** 2
        added = jnp.diff(reached, prepend=0.0)
        move = jnp.sqrt(jnp.where(counts > 0, added / jnp.maximum(counts, 1), reached / steps))
        drops = dates.dividends * jnp.exp(lattice._log_carry(ends)) / spot
        centre = -(reached - added) / 2
        if model.dividends is not None:
            centre -= product.sign * _after_dividends(drops, reached)
        leftover = jnp.where(counts > 0, 0.0, added)
        starts, is_last = jnp.append(now, ends[:-1]), np.arange(len(ends)) == dates.last
        return lattice, Segment(starts, ends, counts, move, centre, leftover, drops, dates.listed, is_last)

    def offsets(self, steps: int, margin: int = 0) -> Array:
        """Each node's distance from the centre. A dividend stretches the low spots, so it needs more of them."""
        half = half_width(steps, REACH if self.model.dividends is None else 2 * REACH) + margin
        return np.arange(-half, half + 1.0)

    def values_at_end(self, segment: Segment, later: Segment, values: Array, steps: int) -> Array:
        """The values just before a segment's date, given those at the start of the `later` segment."""
        logs = self._log_middle(segment, segment.steps) + 2 * segment.move * self.offsets(steps)
        nodes = _bounded_exp(logs)
        received, paid = (factor * jnp.exp(log) for factor, log in self._legs(segment.end))
        if self.product.payment is not None:
            delay = self.product.payment - self.product.maturity
            lag = jnp.exp(
                log_discount(self.model.rate, segment.end + delay) - log_discount(self.model.rate, segment.end)
            )
            received, paid = received * lag, paid * lag
        payoff = before = received - paid * nodes
        scale = 1.0
        if self.model.dividends is not None:
            is_call = self.product.kind == "call"
            left = jnp.maximum(1 - segment.drop * (nodes if is_call else 1 / nodes), _LEAST_LEFT)
            logs -= self.product.sign * jnp.log(left)
            scale = left if is_call else 1.0
            payoff = received * left - paid * nodes if is_call else received - paid * nodes * left
        waiting = jnp.zeros_like(nodes)
        if values is not None:
            carried = scale * interpolate(values, logs - later.centre, 2 * later.move)
            waiting = jnp.where(segment.is_last, 0.0, carried)
        if isinstance(self.product, American):
            # The holder of a call exercises before the drop, and that of a put after it.
            payoff = before if self.product.kind == "call" else payoff
        best = best_of(waiting, payoff, lax.stop_gradient(jnp.maximum(received, ROUNDING * paid)))
        best = best if isinstance(self.product, American) else jnp.where(segment.listed, best, waiting)
        return best if values is None else _diffuse(best, segment)

    def levels(self, segment: Segment, steps: int) -> Levels:
        up = jnp.exp(2 * segment.move)
        edges = jnp.stack([1 / up, jnp.where(steps * segment.move**2 < _FLAT_VARIANCE, up, 0.0)])
        if not isinstance(self.product, American):
            return Levels(segment.steps, edges, None)
        nodes = _bounded_exp(2 * segment.move * self.offsets(steps, MARGIN))
        growth = jnp.stack([1 + up, 1 + 1 / up]) / 2
        # Where drift outruns diffusion, the time value is no parabola, and the smoothing fades.
        drift = (self._log_carry(segment.end) - self._log_carry(segment.start)) / jnp.maximum(segment.steps, 1)
        taper = lax.stop_gradient(1 / (1 + (2 * drift / segment.move) ** 2))
        return Levels(segment.steps, edges, Rights(*self._tables(segment, steps), nodes, growth, taper))

    def price(self, values: Array) -> tuple[Array, Array]:
        """The price from the first level, and whether the option is exercised today."""
        waiting = values[len(values) // 2]
        payoff = self.product.sign * (self.spot - self.product.strike)
        slack = 10 * ROUNDING * (self.spot + self.product.strike)
        exercised = self.exercisable_today & (payoff > 0) & (waiting <= payoff + slack)
        price = jnp.where(exercised, payoff, jnp.where(waiting > 0, waiting, 0.0))
        # A NaN from bad traced inputs must not pass as a price of 0.
        return price + 0 * lax.stop_gradient(waiting), exercised

    def _log_growth(self, curve: Any, time: Array) -> Array:
        return log_discount(curve, time) + self.now * zero_rate(curve, 0.0)

    def _log_carry(self, time: Array) -> Array:
        """log(spot / forward)."""
        return self._log_growth(self.model.rate, time) - self._log_growth(self.model.dividend_yield, time)

    def _legs(self, time: Array) -> list[tuple[Array, Array]]:
        """What exercise receives and what it pays, each as an amount and the logarithm of its discount."""
        cash = self.product.strike, self._log_growth(self.model.rate, time)
        asset = self.spot, self._log_growth(self.model.dividend_yield, time)
        return [asset, cash] if self.product.kind == "call" else [cash, asset]

    def _log_middle(self, segment: Segment, level: Array) -> Array:
        log_cosh = jnp.log1p(2 * jnp.sinh(segment.move / 2) ** 2)
        return segment.centre - segment.move * (level % 2) - log_cosh * level

    def _tables(self, segment: Segment, steps: int) -> list[Array]:
        """What exercise receives and pays at each level."""

        def logs(levels: Array) -> list[Array]:
            (_, received), (_, paid) = self._legs(self._times(segment, levels))
            return [received, paid + self._log_middle(segment, levels)]

        amounts, levels = [amount for amount, _ in self._legs(0.0)], np.arange(steps + 2)
        if any(isinstance(each, ZeroCurve | VolCurve) for each in vars(self.model).values()):
            tables = [jnp.exp(log) for log in logs(jnp.minimum(levels, segment.steps))]
            return [amount * table for amount, table in zip(amounts, tables, strict=True)]
        # In a flat market the logarithms are linear, so two short tables of exponentials multiply into a long one.
        coarse, fine = (
            logs(jnp.minimum(levels[::_BLOCK], segment.steps)),
            logs(jnp.minimum(levels[:_BLOCK], segment.steps)),
        )
        return [
            jnp.outer(*lax.optimization_barrier((amount * jnp.exp(first), jnp.exp(rest - rest[0])))).ravel()
            for amount, first, rest in zip(amounts, coarse, fine, strict=True)
        ]

    def _times(self, segment: Segment, levels: Array) -> Array:
        """The times of levels, which are equally spaced in variance."""
        share, vol = levels / jnp.maximum(segment.steps, 1), self.model.vol
        if not isinstance(vol, VolCurve):
            return segment.start + share * (segment.end - segment.start)
        # A trace of variance in every year keeps the clock moving.
        trace = lax.stop_gradient(1e-6 * jnp.max(vol.vols) ** 2 + _LEAST_VARIANCE)
        knots = jnp.concatenate([jnp.zeros(1), vol.times, jnp.full(1, 2 * MAX_YEARS)])
        first, last, clock = (total_variance(vol, at) + trace * at for at in (segment.start, segment.end, knots))
        # At time 0 the curve's own slope is that of the side before, which is none.
        first += jnp.where(segment.start == 0, segment.start * vol.vols[0] ** 2, 0.0)
        times = jnp.interp(first + share * (last - first), clock, knots)
        return jnp.where(levels == 0, segment.start, jnp.where(levels == segment.steps, segment.end, times))


def _bounded_exp(logs: Array) -> Array:
    return jnp.exp(jnp.clip(logs, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


def _after_dividends(drops: Array, variances: Array) -> Array:
    """For the start of each segment, where earlier dividends leave the logarithm of the spot over its forward."""
    reach = REACH * jnp.sqrt(variances)
    usual, highest = (
        jnp.log(jnp.maximum(1 - jnp.cumsum(each), _LEAST_LEFT)) for each in (drops, drops / jnp.exp(reach))
    )
    # Where dividends would empty the usual spot, the window must still hold the spots that survive them.
    return jnp.append(0.0, jnp.where(usual < highest - reach, highest - reach, usual)[:-1])


def _diffuse(values: Array, segment: Segment) -> Array:
    """A step of less than a move's variance, in which most of the weight stays where it is."""
    up, rises = jnp.exp(2 * segment.move), jnp.diff(values)
    chance = segment.leftover / (4 * segment.move**2 * (1 + up))
    return values + chance * jnp.pad(rises[1:] - up * rises[:-1], 1)
