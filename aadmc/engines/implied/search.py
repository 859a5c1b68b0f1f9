"""The vol at which a tree gives a price, for a whole batch at once."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from aadmc.core.rules import VOL
from aadmc.core.types import Array

_LOWEST_VOL = 1e-6
_HIGHEST = math.log(VOL.high)
_LONGEST_STEP = 1.0
_MOST_TURNS = 80
# In the logarithm of the vol, and in that of the time value.
_TOLERANCE = 1e-10
_WORST_MISS = 1e-4
# A tree's price is good to this share of the spot and the strike.
_ROUNDING = 1e-13


class _Search(NamedTuple):
    """Points are logarithms of vols, and a miss is the logarithm of the time value over that wanted."""

    #: The price with no vol, from which time values are measured.
    floor: Array
    low: Array
    high: Array
    point: Array
    before: Array
    miss: Array
    moving: Array
    turn: Array


def search(prices_at: Callable[[Array], Array], wanted: Array, guess: Array, scale: Array, skip: Array) -> Array:
    """Each vol, or NaN if there is none or `skip` is set. Secant steps, kept inside a bracket by bisection."""

    def improve(state: _Search) -> _Search:
        # The first turn finds the floor, so that the tree is compiled only once.
        prices = prices_at(jnp.where(state.turn == 0, 0.0, jnp.exp(state.point)))
        started = state._replace(floor=prices, moving=state.moving & (wanted > prices + _ROUNDING * scale))
        moved = _step(state, jnp.log(jnp.maximum(prices - state.floor, 0.0) / (wanted - state.floor)))
        return jax.tree.map(functools.partial(jnp.where, state.turn == 0), started, moved)._replace(turn=state.turn + 1)

    low, high, unknown = (jnp.full_like(wanted, x) for x in (math.log(_LOWEST_VOL), math.inf, math.nan))
    first = jnp.clip(jnp.log(jnp.where(guess > 0, guess, 0.3)), low, _HIGHEST)
    start = _Search(unknown, low, high, first, unknown, unknown, jnp.isfinite(wanted) & ~skip, 0)
    found = lax.while_loop(lambda state: state.moving.any() & (state.turn < _MOST_TURNS), improve, start)
    close = jnp.abs(jnp.expm1(found.miss)) < _WORST_MISS + _ROUNDING * scale / (wanted - found.floor)
    return jnp.where(close, jnp.exp(found.point), math.nan)


def _step(state: _Search, miss: Array) -> _Search:
    low, high = jnp.where(miss < 0, state.point, state.low), jnp.where(miss < 0, state.high, state.point)
    slope = (miss - state.miss) / (state.point - state.before)
    # With no secant yet, a short step finds the slope.
    aim = state.point + jnp.where(jnp.isfinite(slope), -miss / slope, -jnp.clip(miss / 2, -0.1, 0.1))
    aim = jnp.where(jnp.isfinite(miss) & (aim >= low) & (aim <= high), aim, (low + high) / 2)
    point = jnp.minimum(jnp.clip(aim, state.point - _LONGEST_STEP, state.point + _LONGEST_STEP), _HIGHEST)
    moving = state.moving & (jnp.abs(point - state.point) > _TOLERANCE)
    point, miss = jnp.where(state.moving, point, state.point), jnp.where(state.moving, miss, state.miss)
    return _Search(state.floor, low, high, point, state.point, miss, moving, state.turn)
