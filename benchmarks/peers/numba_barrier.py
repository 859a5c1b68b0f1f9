"""The barrier as a Numba loop, with Greeks derived by hand. A path stops once it is knocked out."""

import functools
import math

import numba
import numpy as np

from benchmarks.harness import Job
from benchmarks.peers import smoothing
from benchmarks.peers.threads import threaded
from benchmarks.terms import OneAsset

_rise = numba.njit(smoothing.rise, fastmath=True)
_rise_slope = numba.njit(smoothing.rise_slope, fastmath=True)


@numba.njit(fastmath=True, nogil=True, error_model="numpy")
def _greeks(terms: OneAsset, width: float, paths: int, generator: np.random.Generator) -> np.ndarray:
    dt, log_drift = terms.maturity / terms.steps, terms.rate - terms.vol**2 / 2
    drift, deviation = log_drift * dt, terms.vol * math.sqrt(dt)
    level = math.log(terms.barrier / terms.spot)
    price = delta = vega = rho = 0.0
    for _ in range(paths):
        log_return, lowest, lowest_step = 0.0, 1e30, 0
        for step in range(1, terms.steps + 1):
            log_return += drift + deviation * generator.standard_normal()
            if log_return < lowest:
                lowest, lowest_step = log_return, step
                if lowest <= level - width:
                    break
        final_spot = terms.spot * math.exp(log_return)
        if lowest <= level - width or final_spot <= terms.strike:
            continue
        u, payoff, lowest_time = min((lowest - level) / width, 1.0), final_spot - terms.strike, lowest_step * dt
        value, by_final, by_lowest = _rise(u) * payoff, _rise(u) * final_spot, _rise_slope(u) / width * payoff
        timed = by_final * terms.maturity + by_lowest * lowest_time
        price += value
        delta += (by_final + by_lowest) / terms.spot
        vega += (by_final * log_return + by_lowest * lowest - log_drift * timed) / terms.vol - terms.vol * timed
        rho += timed - terms.maturity * value
    return np.array([price, delta, vega, rho]) * math.exp(-terms.rate * terms.maturity) / paths


def down_and_out_call(terms: OneAsset, paths: int) -> Job:
    width = smoothing.half_width(terms.vol, terms.maturity / terms.steps, paths)
    return threaded(functools.partial(_greeks, terms, width), paths)
