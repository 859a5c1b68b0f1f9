"""Fits to the DAX quotes: Heston beside QuantLib, and a barrier's quote vegas beside bump-and-refit."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import aadmc as am
from benchmarks import dax
from benchmarks.harness import Contender, Figures, Harness, Job, Result
from benchmarks.overheads import ProbeError
from benchmarks.tables import duration, print_table, significant

_START = {"v0": 0.1, "kappa": 1.0, "theta": 0.1, "xi": 0.5, "rho": -0.5}
_BARRIER = am.Barrier("call", 4500, 0.9, barrier=3800, knock="down-out", monitoring=47)
_PATHS = 50_000
# The quotes that are bumped in turn: strike 4,400 at 256 days and at 345.
_BUMPED = (44, 45)


def _heston() -> am.Heston:
    return am.Heston(dax.SPOT, dax.rate(), **_START)


def _fit_job(**options: object) -> Job:
    model, quotes = _heston(), dax.quotes(whole_weeks=True)
    return Job(lambda: Figures(1e4 * (am.calibrate(model, quotes, **options).residuals ** 2).sum()), 1)


def _fit_contenders() -> list[Contender]:
    def quantlib() -> Job:
        from benchmarks.peers.quantlib_heston import fit_to_dax

        fit = fit_to_dax(**_START)
        return Job(lambda: Figures(fit()), 1)

    def with_optax(name: str, *settings: float) -> Contender:
        def prepare() -> Job:
            import optax

            return _fit_job(optimizer=getattr(optax, name)(*settings))

        return Contender(f"aadmc, optax.{name}({', '.join(map(str, settings))})", prepare)

    peers = [Contender("QuantLib", quantlib), with_optax("lbfgs"), with_optax("adam", 0.2)]
    return [Contender("aadmc, least squares", _fit_job), *peers]


def _vega_contenders(fit_to: Callable[[am.VolQuotes, am.Fit | None], am.Fit], bump: float) -> list[Contender]:
    quotes, engine = dax.quotes(), am.MonteCarlo(_PATHS)

    def through_the_fit() -> Job:
        def run() -> Figures:
            # From a fresh fit each time, since one keeps what it has solved.
            risk = fit_to(quotes, fit).quote_risk(engine, _BARRIER)
            return Figures(risk.price, vega=risk.by_quote[_BUMPED[0]])

        fit = fit_to(quotes, None)
        return Job(run, len(quotes))

    def bump_and_refit() -> Job:
        def run() -> Figures:
            moved = quotes.replace(vols=quotes.vols + bump * (np.arange(len(quotes)) == next(turns)))
            return Figures(price, vega=(float(engine.price(_BARRIER, fit_to(moved, fit).model)) - price) / bump)

        fit, turns = fit_to(quotes, None), itertools.cycle(_BUMPED)
        price = float(engine.price(_BARRIER, fit.model))
        return Job(run, 1)

    return [Contender("aadmc quote_risk", through_the_fit), Contender("bump and refit", bump_and_refit)]


def _print_race(title: str, results: list[Result], count: int, columns: dict[str, str]) -> None:
    reference = next((result for result in results if not result.problem), None)

    def row(result: Result) -> list[str]:
        if result.problem:
            return [result.name, result.problem]
        assert reference
        seconds, figures = result.seconds_for(count), (f"{getattr(result.figures, name):.2f}" for name in columns)
        return [result.name, duration(seconds), f"{significant(seconds / reference.seconds_for(count))}x", *figures]

    print_table(title, ["", "time", "ratio", *columns.values()], [row(result) for result in results])


def _print_first_call() -> None:
    command = [sys.executable, "-m", "benchmarks.calibration"]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    if process.returncode:
        raise ProbeError(process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}")
    times = [duration(float(each)) for each in process.stdout.splitlines()[-1].split()]
    print_table("The same fit in a fresh process", ["", "wall time", "CPU time"], [["first call", *times]])


def print_calibration(harness: Harness) -> None:
    fits = harness.race(_fit_contenders())
    _print_race("Heston fitted to 104 DAX vols", fits, 1, {"price": "squared errors, vol points"})
    _print_first_call()
    # A smaller bump would drown in the noise of Heston's paths, and a larger one put arbitrage in a local vol.
    models = {
        "Heston": (lambda quotes, last: am.calibrate(last or _heston(), quotes), 0.02),
        "local vol": (lambda quotes, last: am.local_vol(quotes, dax.SPOT, dax.rate()), 0.001),
    }
    for name, (fit_to, bump) in models.items():
        title = f"All 104 quote vegas of a barrier under {name}; {_PATHS:,} paths, one-sided bumps scaled up"
        columns = {"price": "price", "vega": f"vega of quote {_BUMPED[0]}"}
        _print_race(title, harness.race(_vega_contenders(fit_to, bump)), dax.VOLS.size, columns)


if __name__ == "__main__":
    job, wall, cpu = _fit_job(), time.perf_counter(), time.process_time()
    job.run()
    print(time.perf_counter() - wall, time.process_time() - cpu)
