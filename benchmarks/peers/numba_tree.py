"""A Cox-Ross-Rubinstein tree for American puts in Numba: in place, vectorised, with the payoffs tabled once."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from benchmarks.harness import Figures, Job
from benchmarks.machine import allowed_cores
from benchmarks.terms import Puts


@numba.njit(fastmath=True, nogil=True)
def _prices(spot, rate, dividend_yield, strikes, maturities, vols, steps):
    prices, values, payoffs = np.empty(len(strikes)), np.empty(steps + 1), np.empty((2, steps + 1))
    for at in range(len(strikes)):
        dt = maturities[at] / steps
        up, discount = np.exp(vols[at] * np.sqrt(dt)), np.exp(-rate * dt)
        high = discount * (np.exp((rate - dividend_yield) * dt) - 1 / up) / (up - 1 / up)
        low, level = discount - high, spot * up**-steps
        for node in range(steps + 1):
            payoffs[0, node], payoffs[1, node] = strikes[at] - level, strikes[at] - level * up
            values[node] = max(payoffs[0, node], 0.0)
            level *= up * up
        for done in range(1, steps + 1):
            payoff = payoffs[done % 2, done // 2 :]
            for node in range(steps + 1 - done):
                values[node] = max(low * values[node] + high * values[node + 1], payoff[node])
        prices[at] = values[0]
    return prices


def american_puts(puts: Puts, steps: int) -> Job:
    count = len(puts.strikes)
    threads = min(len(allowed_cores()), count)
    pool = ThreadPoolExecutor(threads)

    def run_share(first: int) -> np.ndarray:
        own = (np.ascontiguousarray(each[first::threads]) for each in (puts.strikes, puts.days / 365, puts.vols))
        return _prices(puts.spot, puts.rate, puts.dividend_yield, *own, steps)

    def run() -> Figures:
        shares = [run_share(0)] if threads == 1 else list(pool.map(run_share, range(threads)))
        return Figures(np.concatenate(shares).mean())

    return Job(run, count)
