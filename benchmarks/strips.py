"""A loss and its gradient over a strip of 100 vanillas, beside the longest of them alone."""

import functools
from typing import Any

import jax
import numpy as np

import aadmc as am
from benchmarks.harness import Contender, Figures, Harness, Job
from benchmarks.tables import duration, print_table

_STRIKES, _MATURITIES = np.linspace(70, 115, 10), np.array([1, 2, 3, 4, 6, 9, 12, 15, 18, 24])[:, None] / 12
_HESTON = am.Heston(100, 0.03, 0.04, 1.5, 0.04, 0.3, -0.7)
_CASES = {
    "Heston": (_HESTON, None),
    "Heston, Feller violated": (_HESTON.replace(xi=0.8), None),
    "Heston, 100 steps a year": (_HESTON, 100),
    "Black-Scholes": (am.BlackScholes(100, 0.2, 0.03), None),
}


def _job(engine: am.MonteCarlo, options: am.European, model: Any) -> Job:
    loss = jax.jit(jax.value_and_grad(lambda model: ((engine.price(options, model) - 5) ** 2).mean()))
    return Job(lambda: Figures(float(jax.block_until_ready(loss(model))[0])), engine.paths)


def print_strips(harness: Harness, device: str) -> None:
    paths, rows = 2**17 if device == "cpu" else 2**21, []
    options = {"100": am.European("put", _STRIKES, _MATURITIES), "one": am.European("put", 100, _MATURITIES.max())}
    for title, (model, steps) in _CASES.items():
        engine = am.MonteCarlo(paths, steps_per_year=steps)
        strip, one = harness.race(
            [Contender(n, functools.partial(_job, engine, each, model)) for n, each in options.items()]
        )
        if problem := strip.problem or one.problem:
            rows.append([title, problem])
            continue
        times = min(strip.times), min(one.times)
        rows.append([title, *map(duration, times), f"{times[0] / times[1]:.2f}x"])
    print_table(f"A jitted loss and its gradient; {paths:,} paths", ["", "100 vanillas", "the longest", "ratio"], rows)
