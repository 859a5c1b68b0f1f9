"""The inverse of Black's formula, as an ordinary JAX function with derivatives of every order."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from aadmc.core.types import Array
from aadmc.engines.formulas.black import black_vanilla
from aadmc.engines.formulas.normal import PEAK_DENSITY

# A price a rounding under its upper bound takes about 40.
_MOST_ITERATIONS = 100


def implied_deviation(sign: Array, forward: Array, strike: Array, price: Array) -> Array:
    """The deviation at which `black_vanilla` gives `price`, entry by entry.

    It is 0 at the intrinsic value, and NaN outside the prices that a deviation can give. Both have derivatives of 0.
    """
    intrinsic = jnp.maximum(sign * (forward - strike), 0.0)
    time_value, ceiling = price - intrinsic, jnp.minimum(forward, strike)
    info = jnp.finfo(time_value.dtype)
    rounding = jnp.where(intrinsic > 0, 4 * info.eps * jnp.maximum(forward, strike), 0.0)
    least = jnp.maximum(rounding, 1e10 * info.tiny * ceiling)
    solvable = (time_value > least) & (time_value < ceiling - 4 * info.eps * (ceiling + intrinsic))

    forward, strike = jnp.where(solvable, forward, 1.0), jnp.where(solvable, strike, 1.0)
    log_value = jnp.log(jnp.where(solvable, time_value, 0.1)) - (jnp.log(forward) + jnp.log(strike)) / 2
    moneyness = jnp.log(forward / strike)
    deviation = _solve(jnp.where(moneyness > 0, -moneyness, moneyness), log_value)
    at_intrinsic = (time_value >= -rounding) & (time_value <= least) & (ceiling > 0)
    return jnp.where(solvable, deviation, jnp.where(at_intrinsic, 0.0, math.nan))


def _log_value(moneyness: Array, deviation: Array) -> Array:
    """Of a call out of the money, in units of the geometric mean of forward and strike."""
    return jnp.log(black_vanilla(1.0, jnp.exp(moneyness / 2), jnp.exp(-moneyness / 2), moneyness, deviation))


def _log_vega(moneyness: Array, deviation: Array) -> Array:
    return math.log(PEAK_DENSITY) - (moneyness / deviation) ** 2 / 2 - deviation**2 / 8


@jax.custom_jvp
def _solve(moneyness: Array, log_value: Array) -> Array:
    """Newton's method between the logarithms. The curve is concave, so from below it cannot overshoot."""
    tolerance = jnp.finfo(log_value.dtype).eps ** 0.6

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        deviation, moving, count = state
        reached = _log_value(moneyness, deviation)
        step = (log_value - reached) * jnp.exp(reached - _log_vega(moneyness, deviation)) / deviation
        # Where the value rounds to nothing, the root is further up.
        step = jnp.where(jnp.isfinite(step), step, 0.05)
        return jnp.where(moving, deviation * jnp.exp(step), deviation), moving & (step > tolerance), count + 1

    below = jnp.maximum(-moneyness / jnp.sqrt(-2 * log_value), jnp.exp(log_value) / PEAK_DENSITY)
    start = below, jnp.ones(below.shape, bool), 0
    return lax.while_loop(lambda state: state[1].any() & (state[2] < _MOST_ITERATIONS), improve, start)[0]


@_solve.defjvp
def _(arguments: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The implicit function theorem."""
    (moneyness, log_value), deviation = arguments, _solve(*arguments)
    by_moneyness = jax.jvp(lambda x: _log_value(x, deviation), (moneyness,), (jnp.ones_like(moneyness),))[1]
    return deviation, (tangents[1] - by_moneyness * tangents[0]) * jnp.exp(log_value - _log_vega(moneyness, deviation))
