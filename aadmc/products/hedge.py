"""A rough delta hedge for a barrier, from a small grid. Its gains have mean 0 however rough it is."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.gaussian import Gaussian
from aadmc.core.guarded import ratio
from aadmc.core.normal import density, tails
from aadmc.core.padding import Padded
from aadmc.core.types import Array
from aadmc.market.curves import discount
from aadmc.products.monitoring import FAR
from aadmc.products.option import Strike
from aadmc.products.product import Setting

_CELLS, _PERIODS = 32, 16
# The grid reaches this many deviations, unless a barrier comes first.
_REACH = 4.0
# Dates act as a continuous barrier this many deviations further out (Broadie, Glasserman and Kou, 1997).
_OVERSHOOT = 0.5826
# The grid watches all along. A contract with a gap this many times the mean is too unlike that.
_LONGEST_GAP = 5.0
# A knock-in worth less than about this share of its vanilla has less noise than a hedge leaves.
_RARE = 0.01


class Hedge(NamedTuple):
    """The slope of a live path's value in its log-return: a quadratic spline for each period."""

    #: `[period * cells + cell]`, then the powers of the position in the cell.
    splines: Array
    #: The grid's start, measured from the first barrier, and its cells and periods for each unit and date.
    start: Array
    cell_rate: Array
    period_rate: Array
    #: How much of the full hedge is in the splines, from 0 to 1.
    size: Array

    def ratio(self, date: Array, distance: Array) -> Array:
        position = jnp.clip((distance - self.start) * self.cell_rate, -2.0, _CELLS + 2.0)
        cell = jnp.clip(position.astype(np.int32), 0, _CELLS - 1)
        row, within = self.splines[(date * self.period_rate).astype(np.int32) * _CELLS + cell], position - cell
        return row[0] + within * (row[1] + within * row[2])


class _Nodes(NamedTuple):
    """The part of an `Ending` that a hit takes away, at each node of the grid, or with `survives` 0, nothing."""

    spots: Array
    survives: float

    def alive(self) -> Array:
        return self.survives

    def unless_hit(self, strike: Strike) -> Array:
        return self.survives * strike.vanilla.on(self.spots)

    def regardless(self, strike: Strike) -> Array:
        return 0.0


def hedge_for(product: Any, setting: Setting) -> Hedge:
    """The hedge of a `Watched` product on dates."""
    drift, spread, *_ = setting.log_return(product.maturity)
    spread, count = spread + 1e-6, product.monitoring.count
    levels, sides = setting.log_level(jnp.stack(product.barriers())), np.array(product.sides())
    edges = dict(zip(sides, levels - sides * _OVERSHOOT * spread / jnp.sqrt(count), strict=True))
    lower, upper = edges.get(1, -FAR), edges.get(-1, FAR)
    low = jnp.maximum(lower, jnp.minimum(jnp.minimum(drift, 0.0), upper) - _REACH * spread)
    high = jnp.minimum(upper, jnp.maximum(jnp.maximum(drift, 0.0), lower) + _REACH * spread)
    cell = (high - low) / _CELLS
    nodes = low + cell * np.arange(_CELLS + 1)

    own, at_hit = product.own_terms(setting)
    spots = setting.spot * jnp.exp(nodes)
    at_stake = product.at_maturity(own, _Nodes(spots, 1.0)) - product.at_maturity(own, _Nodes(spots, 0.0))
    at_stake = discount(setting.rate, product.payment_time) * at_stake - (0.0 if at_hit is None else at_hit)
    alive = (nodes > lower + cell / 2) & (nodes < upper - cell / 2)

    period = Gaussian(drift / _PERIODS, jnp.maximum(spread / math.sqrt(_PERIODS), 0.8 * cell))
    values = _back_in_time(_transition(nodes, period, lower, upper), jnp.where(alive, at_stake, 0.0))
    size = _is_watched_throughout(product.monitoring, product.maturity)
    if not product.hit_settles():
        size *= _knock_in_size(own.strike, setting.spot, Gaussian(drift, spread), levels)
    slopes = size * jnp.diff(values[:-1] + values[1:], axis=1) / (2 * cell)
    return Hedge(_splines(slopes), low - levels[0], 1 / cell, _PERIODS / count * (1 - 1e-6), size)


def _transition(nodes: Array, period: Gaussian, lower: Array, upper: Array) -> Array:
    """The chance of moving from each node to each other over a period, with no hit on the way."""
    cell = (nodes[1] - nodes[0]) / period.deviation
    normal = (nodes - nodes[:, None] - period.mean) / period.deviation
    chance = cell * density(normal)
    # What would leave the grid stays at its ends.
    chance += tails(normal[:, :1] - cell / 2)[0] * (nodes == nodes[0])
    chance += tails(normal[:, -1:] + cell / 2)[1] * (nodes == nodes[-1])
    for margin in (nodes - lower, upper - nodes):
        chance *= -jnp.expm1(-2 * jnp.maximum(margin * margin[:, None], 0.0) / period.deviation**2)
    return chance


def _back_in_time(transition: Array, final: Array) -> Array:
    """The value at the nodes, today and after each period. Squaring takes few products."""
    earlier, power = (transition @ final)[None], transition
    while len(earlier) < _PERIODS:
        earlier, power = jnp.concatenate([earlier @ power.T, earlier]), power @ power
    return jnp.concatenate([earlier, final[None]])


def _splines(slopes: Array) -> Array:
    """A spline has no kink, which would be noise in a gamma."""
    padded = jnp.pad(slopes, ((0, 0), (1, 1)), "reflect", reflect_type="odd")
    before, after = padded[:, :-2], padded[:, 2:]
    powers = [(before + slopes) / 2, slopes - before, (before + after) / 2 - slopes, jnp.zeros_like(slopes)]
    return jnp.stack(powers, axis=-1).reshape(-1, 4)


def _is_watched_throughout(dates: Padded, maturity: Array) -> Array:
    if dates.values is None:
        return 1.0
    gaps = jnp.diff(jnp.where(dates.live, dates.values, maturity), prepend=0.0, append=maturity)
    return (gaps.max() * dates.count <= _LONGEST_GAP * maturity).astype(float)


def _knock_in_size(strike: Strike, spot: Array, whole: Gaussian, levels: Array) -> Array:
    """By a rough share of the vanilla's value: the chance of a hit, times the value with half the time left."""
    after_hit = strike.mean(Gaussian(levels + whole.mean / 2, whole.deviation * math.sqrt(0.5)), spot)
    share = ratio((2 * tails(jnp.abs(levels) / whole.deviation)[1] * after_hit).sum(), strike.mean(whole, spot))
    return share**2 / (share**2 + _RARE**2)
