"""The Heston Asian as a Numba loop, with its adjoint derived by hand."""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np

from benchmarks.harness import Job
from benchmarks.peers.threads import threaded
from benchmarks.terms import HestonAsian

_compiled = functools.partial(numba.njit, fastmath=True, nogil=True, error_model="numpy")
_PRICE, _SPOT, _V0, _RATE, _KAPPA, _THETA, _XI, _RHO = range(8)
_TAPE_WIDTH = 7


class _Scheme(NamedTuple):
    dt: float
    #: (1 - exp(-kappa dt)) / kappa, and its derivative in kappa.
    decay_time: float
    decay_time_slope: float
    rho_complement: float


def _scheme(terms: HestonAsian) -> _Scheme:
    dt = terms.maturity / terms.steps
    decay_time = -math.expm1(-terms.kappa * dt) / terms.kappa
    slope = (dt * math.exp(-terms.kappa * dt) - decay_time) / terms.kappa
    return _Scheme(dt, decay_time, slope, math.sqrt(1 - terms.rho**2))


@_compiled(inline="always")
def _step(
    terms: HestonAsian, scheme: _Scheme, variance: float, generator: np.random.Generator, tape: np.ndarray, step: int
) -> tuple[float, float]:
    """Abi Jaber's iVi step. Returns the next variance and the log-spot's move, and fills a row of the tape."""
    dt, scale = scheme.dt, terms.xi * scheme.decay_time
    mean = terms.theta * dt + (variance - terms.theta) * scheme.decay_time
    spread = scale * abs(generator.standard_normal()) / math.sqrt(2 * mean)
    root = math.sqrt(2 + spread**2)
    ratio = 1 + spread * (spread + root)
    # -1 takes the smaller root. A branch here would be mispredicted half the time.
    side = math.copysign(1.0, generator.random() * (1 + ratio) - ratio)
    integrated = mean * (1 + spread * (spread + side * root))
    shock, own_shock = (integrated - mean) / scale, math.sqrt(integrated) * generator.standard_normal()
    tape[step, 0], tape[step, 1], tape[step, 2], tape[step, 3] = variance, mean, integrated, shock
    tape[step, 4] = own_shock
    # The derivatives in log(spread) of log(integrated), and of the log-chance of the root taken.
    tape[step, 5] = 2 * side * spread / root
    tape[step, 6] = ((1 - ratio) / (1 + ratio) - side) * spread / root
    move = terms.rate * dt - integrated / 2 + terms.rho * shock + scheme.rho_complement * own_shock
    return max(variance + terms.kappa * (terms.theta * dt - integrated) + terms.xi * shock, 0.0), move


@_compiled(inline="always")
def _step_adjoint(
    terms: HestonAsian,
    scheme: _Scheme,
    tape: np.ndarray,
    step: int,
    by_next: float,
    by_move: float,
    by_log_chance: float,
    sums: np.ndarray,
) -> float:
    """Adds the step's share of each risk to `sums`, and returns the adjoint of the variance it started from."""
    variance, mean, integrated, shock = tape[step, 0], tape[step, 1], tape[step, 2], tape[step, 3]
    own_shock, dt, scale = tape[step, 4], scheme.dt, terms.xi * scheme.decay_time
    by_gap = (by_move * terms.rho + by_next * terms.xi) / scale
    by_log_integrated = (by_gap - by_move / 2 - terms.kappa * by_next) * integrated
    by_log_integrated += by_move * scheme.rho_complement * own_shock / 2
    by_log_spread = by_log_integrated * tape[step, 5] + by_log_chance * tape[step, 6]
    by_mean = (by_log_integrated - by_log_spread / 2) / mean - by_gap
    by_scale = by_log_spread / scale - by_gap * shock
    by_decay_time = by_mean * (variance - terms.theta) + by_scale * terms.xi
    sums[_RATE] += by_move * dt
    sums[_KAPPA] += by_next * (terms.theta * dt - integrated) + by_decay_time * scheme.decay_time_slope
    sums[_THETA] += by_next * terms.kappa * dt + by_mean * (dt - scheme.decay_time)
    sums[_XI] += by_next * shock + by_scale * scheme.decay_time
    sums[_RHO] += by_move * (shock - terms.rho / scheme.rho_complement * own_shock)
    return by_next + by_mean * scheme.decay_time


@_compiled
def _greeks(terms: HestonAsian, scheme: _Scheme, paths: int, generator: np.random.Generator) -> np.ndarray:
    sums, tape, growths = np.zeros(8), np.empty((terms.steps, _TAPE_WIDTH)), np.empty(terms.steps)
    for path in range(paths):
        variance, log_return, total = terms.v0, 0.0, 0.0
        for step in range(terms.steps):
            variance, move = _step(terms, scheme, variance, generator, tape, step)
            log_return += move
            growths[step] = math.exp(log_return)
            total += growths[step]
        value = max(terms.spot * total / terms.steps - terms.strike, 0.0)
        by_growth = terms.spot / terms.steps if value > 0 else 0.0
        # The likelihood-ratio term's baseline is the mean of earlier paths, so it adds no bias.
        by_log_chance = value - sums[_PRICE] / max(path, 1)
        by_variance = by_move = 0.0
        for step in range(terms.steps - 1, -1, -1):
            by_move += by_growth * growths[step]
            by_variance = _step_adjoint(terms, scheme, tape, step, by_variance, by_move, by_log_chance, sums)
        sums[_PRICE] += value
        sums[_SPOT] += by_move / terms.spot
        sums[_V0] += by_variance
        sums[_RATE] -= terms.maturity * value
    return sums * math.exp(-terms.rate * terms.maturity) / paths


def asian_call(terms: HestonAsian, paths: int) -> Job:
    return threaded(functools.partial(_greeks, terms, _scheme(terms)), paths)
