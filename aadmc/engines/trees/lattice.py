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
from aadmc.engines.trees.exercise import ROUNDING, best_of, gain_and_cost, premium
from aadmc.engines.trees.interpolation import interpolate
from aadmc.engines.trees.last_steps import expected_payoff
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
_SHORT = 8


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

    @property
    def by_formula(self) -> Array:
        """How many of its steps Black's formula takes. With only one, Greeks would still ripple by 0.1%."""
        return jnp.where(self.is_last, jnp.minimum(self.steps, 2), 0)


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
        counts = jnp.floor(steps * jnp.diff(fixed, prepend=0.0) / fixed + 1e-6).clip(0, steps).astype(np.int32)
        ends = dates.times - elapsed
        reached = _variances(model.vol, dates._replace(times=ends)) - now * first_vol(model.vol) ** 2
        added = jnp.diff(reached, prepend=0.0)
        move = jnp.sqrt(jnp.where(counts > 0, added / jnp.maximum(counts, 1), reached / steps))
        drops = dates.dividends * jnp.exp(lattice._log_carry(ends)) / spot
        # The usual spot enters a later segment midway between two nodes, where interpolation is smoothest.
        centre = move * (np.arange(len(ends)) > 0) - (reached - added) / 2
        if model.dividends is not None:
            centre -= product.sign * _after_dividends(drops, reached)
        leftover = jnp.where(counts > 0, 0.0, added)
        starts, is_last = jnp.append(now, ends[:-1]), np.arange(len(ends)) == dates.last
        return lattice, Segment(starts, ends, counts, move, centre, leftover, drops, dates.listed, is_last)

    def offsets(self, steps: int, margin: int = 0) -> Array:
        """Each node's distance from the centre. A dividend stretches the low spots, so it needs more of them."""
        half = half_width(steps, REACH if self.model.dividends is None else 2 * REACH) + margin
        return np.arange(-half, half + 1.0)

    def last_values(self, segment: Segment, later: Segment, values: Array | None, steps: int) -> Array:
        """The values at a segment's last level, given those at the start of the `later` segment, if there is one."""
        if values is None:
            return self._before_maturity(segment, steps)
        on_date = self._on_date(segment, later, values, steps)
        return jnp.where(segment.by_formula > 0, self._before_maturity(segment, steps), on_date)

    def levels(self, segment: Segment, steps: int) -> Levels:
        up, count = jnp.exp(2 * segment.move), segment.steps - segment.by_formula
        edges = jnp.stack([1 / up, jnp.where(steps * segment.move**2 < _FLAT_VARIANCE, up, 0.0)])
        if not isinstance(self.product, American):
            return Levels(count, edges, None)
        growth = jnp.stack([1 + up, 1 + 1 / up]) / 2
        received, paid = self._tables(segment, steps)
        rights = Rights(received, paid, self._nodes(segment, steps), growth, self._taper(segment))
        return Levels(count, edges, rights)

    def price(self, waiting: Array) -> tuple[Array, Array]:
        """The price, given the value at the tree's root, and whether the option is exercised today."""
        # An American call comes before a dividend of today, as before any other.
        spot = self.model.spot if isinstance(self.product, American) and self.product.kind == "call" else self.spot
        payoff = self.product.sign * (spot - self.product.strike)
        slack = 10 * ROUNDING * (self.spot + self.product.strike)
        exercised = self.exercisable_today & (payoff > 0) & (waiting <= payoff + slack)
        price = jnp.where(exercised, payoff, jnp.where(waiting > 0, waiting, 0.0))
        # On the strike at maturity, the trace of variance would be all there is.
        price = jnp.where((self.product.maturity == 0) & (payoff == 0), payoff / 2, price)
        # A NaN from bad traced inputs must not pass as a price of 0.
        return price + 0 * lax.stop_gradient(waiting), exercised

    def _before_maturity(self, segment: Segment, steps: int) -> Array:
        level = segment.steps - segment.by_formula
        deviation = segment.move * jnp.sqrt(jnp.maximum(segment.by_formula, 1).astype(float))
        middle = self._log_middle(segment, level)
        nodes = _bounded_exp(middle) * self._nodes(segment, steps)[MARGIN:-MARGIN]
        received, paid = self._legs_at(segment.end)
        is_call, is_american = self.product.kind == "call", isinstance(self.product, American)

        def expected(received: Array, paid: Array) -> Array:
            return expected_payoff(received, paid, nodes, middle, segment.move, deviation)

        # A dividend at maturity raises the strike, but takes the spot no lower than 0.
        if self.model.dividends is None or (is_call and is_american):
            waiting = expected(received, paid)
        elif is_call:
            waiting = expected(received, paid + received * segment.drop)
        else:
            waiting = expected(received + paid * segment.drop, paid) - expected(paid * segment.drop, paid)
        if not is_american:
            return waiting
        received_before, paid_before = self._legs_at(self._times(segment, level))
        gain, cost = gain_and_cost(waiting, nodes, received_before, paid_before, received, paid)
        return waiting + premium(gain, cost, self._taper(segment))

    def _on_date(self, segment: Segment, later: Segment, values: Array, steps: int) -> Array:
        """The values just before a segment's date: the spot drops, and the holder may exercise."""
        logs = self._log_middle(segment, segment.steps) + 2 * segment.move * self.offsets(steps)
        nodes, (received, paid) = _bounded_exp(logs), self._legs_at(segment.end)
        is_call, is_american = self.product.kind == "call", isinstance(self.product, American)
        left: Array = 1.0
        if self.model.dividends is not None:
            left = jnp.maximum(1 - segment.drop * (nodes if is_call else 1 / nodes), _LEAST_LEFT)
            logs -= self.product.sign * jnp.log(left)
        carried = interpolate(values, logs - later.centre, 2 * later.move) * (left if is_call else 1.0)
        waiting = jnp.where(segment.is_last, 0.0, carried)
        # An American call is exercised before the drop, and any other option after it.
        payoff = received * (1.0 if is_american else left) - paid * nodes if is_call else received - paid * nodes * left
        # A later date less than a step away has left its own kink, which has been corrected already.
        fresh = jnp.where(segment.is_last | (later.steps > 0), 1.0, later.leftover / later.move**2)
        best = best_of(waiting, payoff, lax.stop_gradient(jnp.maximum(received, ROUNDING * paid)), fresh)
        return _diffuse(jnp.where(segment.listed | is_american, best, waiting), segment)

    def _nodes(self, segment: Segment, steps: int) -> Array:
        offsets = self.offsets(steps, MARGIN)
        coarse, fine = (_bounded_exp(2 * segment.move * each) for each in (offsets[::_SHORT], np.arange(_SHORT)))
        return _products(coarse, fine)[: len(offsets)]

    def _taper(self, segment: Segment) -> Array:
        """Where drift outruns diffusion, the time value is no parabola, and the smoothing fades."""
        drift = (self._log_carry(segment.end) - self._log_carry(segment.start)) / jnp.maximum(segment.steps, 1)
        return lax.stop_gradient(1 / (1 + (2 * drift / segment.move) ** 2))

    def _legs_at(self, time: Array) -> list[Array]:
        """The value today of what exercise receives, and of what it pays at a node of 1."""
        lag = 0.0
        if self.product.payment is not None:
            settled = time + (self.product.payment - self.product.maturity)
            lag = log_discount(self.model.rate, settled) - log_discount(self.model.rate, time)
        return [amount * jnp.exp(log + lag) for amount, log in self._legs(time)]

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
        # In a flat market the logarithms are linear in the level.
        coarse, fine = (
            logs(jnp.minimum(levels[::_BLOCK], segment.steps)),
            logs(jnp.minimum(levels[:_BLOCK], segment.steps)),
        )
        return [
            _products(amount * jnp.exp(first), jnp.exp(rest - rest[0]))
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


def _products(coarse: Array, fine: Array) -> Array:
    """A long geometric series from two short ones. The barrier stops XLA from redoing their exponentials."""
    return jnp.outer(*lax.optimization_barrier((coarse, fine))).ravel()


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
