"""Shares a Numba kernel's paths among the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import Figures, Job
from benchmarks.machine import allowed_cores


def threaded(kernel: Callable[[int, np.random.Generator], np.ndarray], paths: int) -> Job:
    """`kernel(paths, generator)` releases the GIL, and returns means that start with price, delta and vega."""
    threads = len(allowed_cores())
    share, pool = -(-paths // threads), ThreadPoolExecutor(threads)

    def run_share(seed: int) -> np.ndarray:
        # SFC64 is NumPy's fastest generator.
        return kernel(share, np.random.Generator(np.random.SFC64(seed)))

    def run() -> Figures:
        return Figures(*np.mean(list(pool.map(run_share, range(threads))), axis=0)[:3].tolist())

    return Job(run, share * threads)
