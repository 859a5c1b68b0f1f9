"""The Heston Asian as a Numba loop, with its adjoint derived by hand."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numba
import numpy as np

from benchmarks.harness import Job
from benchmarks.peers.heston_coefficients import INPUTS, coefficients, inputs_for
from benchmarks.peers.threads import threaded
from benchmarks.terms import HestonAsian

_compiled = functools.partial(numba.njit, fastmath=True, nogil=True, error_model="numpy")
_TAPE_WIDTH = 4
_LEAST_VARIANCE = 1e-20


class _Coefficients(NamedTuple):
    spot: float
    v0: float
    discount: float
    floor: float
    dip_slope: float
    dip_shift: float
    decay: float
    y0: float
    k: float
    b: float
    drift: float
    drift_slope: float
    load: float
    own: float
    own_start: float
    own_end: float


# Where each coefficient's adjoint is summed, and then the price.
_SPOT, _V0, _DISCOUNT, _FLOOR, _DIP_SLOPE, _DIP_SHIFT, _DECAY, _Y0, _K, _B = range(10)
_DRIFT, _DRIFT_SLOPE, _LOAD, _OWN, _OWN_START, _OWN_END, _PRICE = range(10, 17)


@_compiled(inline="always")
def _start(c: _Coefficients, variance: float) -> float:
    return max(min(variance, c.dip_slope * variance + c.dip_shift), c.floor)


@_compiled(inline="always")
def _shock_and_end(c: _Coefficients, start: float, root: float, normal: float) -> tuple[float, float]:
    shock = normal * (2 * root + c.b * normal)
    return shock, c.decay * start + c.y0 + c.k + c.b * shock


@_compiled(inline="always")
def _step(
    c: _Coefficients, variance: float, generator: np.random.Generator, tape: np.ndarray, step: int
) -> tuple[float, float]:
    """Returns the next variance and the log-spot's move, and fills a row of the tape."""
    normal, own_normal = generator.standard_normal(), generator.standard_normal()
    start = _start(c, variance)
    root = math.sqrt(c.decay * start + c.y0)
    shock, end = _shock_and_end(c, start, root, normal)
    own_variance = c.own + c.own_start * start + c.own_end * end
    own_shock = math.sqrt(max(own_variance, _LEAST_VARIANCE)) * own_normal
    tape[step, 0], tape[step, 1], tape[step, 2], tape[step, 3] = variance, normal, root, own_shock
    return end + c.decay * (variance - start), c.drift + c.drift_slope * start + c.load * shock + own_shock


@_compiled(inline="always")
def _step_adjoint(
    c: _Coefficients, tape: np.ndarray, step: int, by_next: float, by_move: float, sums: np.ndarray
) -> float:
    """Adds the step's share of each adjoint to `sums`, and returns that of the variance it started from."""
    variance, normal, root, own_shock = tape[step, 0], tape[step, 1], tape[step, 2], tape[step, 3]
    start = _start(c, variance)
    shock, end = _shock_and_end(c, start, root, normal)
    own_variance = c.own + c.own_start * start + c.own_end * end
    by_own = by_move * own_shock / (2 * own_variance) if own_variance > _LEAST_VARIANCE else 0.0
    by_end = by_next + by_own * c.own_end
    by_shock = by_move * c.load + by_end * c.b
    by_y = by_end + by_shock * (normal / root)
    by_start = c.decay * (by_y - by_next) + by_move * c.drift_slope + by_own * c.own_start
    sums[_DECAY] += by_y * start + by_next * (variance - start)
    sums[_Y0] += by_y
    sums[_K] += by_end
    sums[_B] += by_end * shock + by_shock * normal * normal
    sums[_DRIFT] += by_move
    sums[_DRIFT_SLOPE] += by_move * start
    sums[_LOAD] += by_move * shock
    sums[_OWN] += by_own
    sums[_OWN_START] += by_own * start
    sums[_OWN_END] += by_own * end
    if start == c.floor:
        sums[_FLOOR] += by_start
        by_start = 0.0
    elif start < variance:
        sums[_DIP_SLOPE] += by_start * variance
        sums[_DIP_SHIFT] += by_start
        by_start *= c.dip_slope
    return by_start + c.decay * by_next


@_compiled
def _means(terms: HestonAsian, c: _Coefficients, paths: int, generator: np.random.Generator) -> np.ndarray:
    sums, tape, growths = np.zeros(_PRICE + 1), np.empty((terms.steps, _TAPE_WIDTH)), np.empty(terms.steps)
    by_growth = c.discount * c.spot / terms.steps
    for _ in range(paths):
        variance, log_return, total = c.v0, 0.0, 0.0
        for step in range(terms.steps):
            variance, move = _step(c, variance, generator, tape, step)
            log_return += move
            growths[step] = math.exp(log_return)
            total += growths[step]
        payoff = c.spot * total / terms.steps - terms.strike
        if payoff <= 0:
            continue
        by_variance = by_move = 0.0
        for step in range(terms.steps - 1, -1, -1):
            by_move += by_growth * growths[step]
            by_variance = _step_adjoint(c, tape, step, by_variance, by_move, sums)
        sums[_PRICE] += c.discount * payoff
        sums[_DISCOUNT] += payoff
        sums[_SPOT] += by_move / c.spot
        sums[_V0] += by_variance
    return sums / paths


def _greeks(terms: HestonAsian) -> Callable[[int, np.random.Generator], np.ndarray]:
    """A kernel that returns the price, and then the risk to each of `INPUTS`."""

    def in_order(inputs: jax.Array) -> jax.Array:
        named = coefficients(terms, dict(zip(INPUTS, inputs, strict=True)))
        return jnp.stack([named[name] for name in _Coefficients._fields])

    inputs = np.array(list(inputs_for(terms).values()))
    with jax.enable_x64(True):
        values, jacobian = jax.device_get(jax.jit(lambda x: (in_order(x), jax.jacfwd(in_order)(x)))(inputs))
    c = _Coefficients(*values.tolist())

    def kernel(paths: int, generator: np.random.Generator) -> np.ndarray:
        means = _means(terms, c, paths, generator)
        return np.concatenate([means[_PRICE:], means[:_PRICE] @ jacobian])

    return kernel


def asian_call(terms: HestonAsian, paths: int) -> Job:
    return threaded(_greeks(terms), paths)
