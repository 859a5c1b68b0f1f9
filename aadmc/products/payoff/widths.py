"""Finds each condition's smoothing width, from how its operand responds to noise on a few fixed paths.

The paths do not come from the simulation, so the widths couple no paths and change with no seed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.protocol import Dates, Now
from aadmc.core.smoothing import smoothing_width
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount
from aadmc.products.payoff.conditions import with_conditions
from aadmc.products.product import Setting

_PATHS = 64
_DATES = 4
# The geometric mean of the size of a standard normal.
_TYPICAL_NORMAL = 0.53


class Functions(NamedTuple):
    """A payoff's functions of (terms, state, now), or one thing for each of them."""

    on_date: Any
    at_maturity: Any
    settled: Any


def find_widths(
    functions: Functions, terms: PyTree, state: PyTree, setting: Setting, dates: Dates, maturity: Array
) -> Functions:
    """For each function, the width of each of its conditions. They are held constant under differentiation."""
    moving = jnp.sum(setting.spot) + jnp.sum(setting.vol)
    terms, state, spot, vol, mixing, rate, dates, maturity = lax.stop_gradient(
        (terms, state, setting.spot, setting.vol, setting.mixing, setting.rate, dates, maturity)
    )
    spread = 1 + (dates.count - 1) * np.arange(_DATES) // (_DATES - 1)
    numbers = jnp.maximum(spread, 1).astype(np.int32)
    is_new = (jnp.diff(numbers, prepend=0) > 0) & (dates.count > 0)
    times = jnp.append(jax.vmap(dates.time)(numbers), maturity)

    def observed(log_returns: Array) -> Functions:
        """On one path: for each function and condition, its distances from the level and their size."""

        def run(function: Callable[..., Any], state: PyTree, at: int) -> tuple[PyTree, list[Array]]:
            found = []

            def record(number: int, value: Array, level: Array) -> Array:
                found.append(jnp.stack([value - level, (abs(value) + abs(level)) / 2]))
                return value > level

            now = Now(log_returns[at], spot, times[at], discount(rate, times[at]), numbers[min(at, _DATES - 1)] - 1)
            return with_conditions(function, record, terms, state, now), found

        current, by_date = state, []
        for at in range(_DATES):
            (moved, _), found = run(functions.on_date, current, at)
            current = jax.tree.map(lambda new, old, at=at: jnp.where(is_new[at], new, old), moved, current)
            by_date.append(found)
        return Functions(
            [jnp.stack(jnp.broadcast_arrays(*each), axis=1) for each in zip(*by_date, strict=True)],
            *([each[:, None] for each in run(function, current, _DATES)[1]] for function in functions[1:]),
        )

    normals = np.random.default_rng(0).standard_normal((3, _PATHS, _DATES + 1, np.size(spot)))
    shocks = (normals if mixing is None else normals @ mixing.T).reshape(3, _PATHS, _DATES + 1, *np.shape(spot)) * vol
    by_time = (slice(None), *[None] * np.ndim(spot))
    paths = jnp.cumsum(shocks[0] * root(jnp.diff(times, prepend=0.0))[by_time], axis=1)
    # One interval's noise: half shared by all dates, which moves sums, and half each date's own, for differences.
    nudges = (shocks[1][:, :1] + shocks[2]) * (root(dates.interval() / 2) * (times > 0))[by_time]
    seen, responses = jax.vmap(lambda *pair: jax.jvp(observed, pair[:1], pair[1:]))(paths, nudges)

    def width(seen: Array, response: Array, counts: Array) -> Array:
        distance, size, response = abs(seen[:, 0]), seen[:, 1], abs(response[:, 0])
        counts = counts.reshape(-1, *[1] * (distance.ndim - 2))
        moved, stuck = (response > 0) & counts, (response == 0) & counts
        mean_log = ratio(jnp.log(jnp.where(moved, response, 1.0)).sum((0, 1)), moved.sum((0, 1)))
        # If the operand never moved here, it is taken to move as a spot of its size does.
        like_a_spot = size.mean((0, 1)) * jnp.min(vol) * root(dates.interval())
        deviation = jnp.where(moved.any((0, 1)), jnp.exp(mean_log) / _TYPICAL_NORMAL, like_a_spot)
        # A value at which the operand can rest must lie outside the band. On the level itself there is no
        # band, so the price is right and its derivative must not pass for right: it is NaN.
        nearest_rest = jnp.where(stuck & moved.any((0, 1)), distance, np.inf).min((0, 1))
        poison = 0.0 * jnp.sqrt(jnp.where(nearest_rest == 0, moving - lax.stop_gradient(moving), 1.0))
        return jnp.minimum(smoothing_width(deviation, setting.paths), nearest_rest) + poison

    counted = Functions(is_new & (times[:-1] > 0), np.ones(1, bool), np.ones(1, bool))
    return Functions(
        *(
            [width(*pair, counts) for pair in zip(a, b, strict=True)]
            for a, b, counts in zip(seen, responses, counted, strict=True)
        )
    )
