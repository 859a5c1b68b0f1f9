"""Binomial trees: their speed beside QuantLib and Numba, their first call and memory, and their accuracy."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Contender, Figures, Harness, Job, Result
from benchmarks.overheads import ProbeError
from benchmarks.probe import peak_megabytes
from benchmarks.tables import duration, figure, print_table, significant
from benchmarks.terms import Puts

_STEPS = 500
_BATCH = 10_000
# QuantLib's time is scaled up from this many options.
_QUANTLIB_OPTIONS = 100
_TOLERANCES = {"price": 0.002, "delta": 0.002, "gamma": 0.005, "vega": 0.002, "rho": 0.002, "theta": 0.002}


def _aadmc(puts: Puts, method: str, backend: str = "auto") -> Job:
    import aadmc as am

    engine, option = am.Binomial(_STEPS, backend), am.American("put", puts.strikes, puts.days / 365)
    model = am.BlackScholes(puts.spot, puts.vols, puts.rate, puts.dividend_yield)

    def greeks() -> Figures:
        risk = engine.greeks(option, model)
        return Figures(risk.price.mean(), risk.delta.mean(), risk.vega.mean())

    def price() -> Figures:
        return Figures(np.asarray(engine.price(option, model)).mean())

    return Job(greeks if method == "greeks" else price, len(puts.strikes))


def _contenders(count: int, device: str) -> list[Contender]:
    puts = Puts.drawn(count)

    def numba() -> Job:
        from benchmarks.peers.numba_tree import american_puts

        return american_puts(puts, _STEPS)

    def quantlib() -> Job:
        from benchmarks.peers.quantlib_options import american_puts

        return american_puts(puts, _STEPS, min(count, _QUANTLIB_OPTIONS))

    plain = [Contender("aadmc price, XLA", lambda: _aadmc(Puts.drawn(min(count, 1024)), "price", "xla"))]
    return [
        Contender("aadmc price", lambda: _aadmc(puts, "price")),
        Contender("aadmc greeks", lambda: _aadmc(puts, "greeks")),
        *(plain if device == "cpu" else []),
        Contender("Numba, price", numba),
        Contender("QuantLib, price", quantlib),
    ]


def _print_race(results: list[Result], count: int) -> None:
    reference = next((result for result in results if not result.problem), None)

    def row(result: Result) -> list[str]:
        if result.problem:
            return [result.name, result.problem]
        assert reference and result.job and result.figures
        seconds = result.seconds_for(count)
        ratio = f"{significant(seconds / reference.seconds_for(count))}x"
        return [result.name, duration(seconds), ratio, *map(figure, result.figures), f"{result.job.paths:,}"]

    header = ["", "time", "ratio", "mean price", "delta", "vega", "options run"]
    print_table(f"American puts; {count:,} x {_STEPS} steps", header, [row(result) for result in results])


def _print_first_calls() -> None:
    rows = []
    for count, method in ((1, "price"), (1, "greeks"), (_BATCH, "price"), (_BATCH, "greeks")):
        command = [sys.executable, "-m", "benchmarks.trees", str(count), method]
        process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
        if process.returncode:
            raise ProbeError(process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}")
        seconds, megabytes = json.loads(process.stdout.splitlines()[-1])
        rows.append([f"{method} of {count:,}", duration(seconds), f"{megabytes:.0f} MB"])
    print_table("Trees in a fresh process", ["", "first call", "peak resident memory"], rows)


def _print_accuracy() -> None:
    import aadmc as am

    try:
        from benchmarks.peers.quantlib_options import integral_equation, random_americans
    except ModuleNotFoundError as error:
        print(f"\nAccuracy of trees: skipped, as {error.name} is not installed")
        return
    errors = []
    for contract in (each for kind in ("put", "call") for each in random_americans(2027, 250, kind, reach=2.0)):
        risk, truth = am.Binomial(1000).greeks(*contract.inputs(), order=2), integral_equation(contract)
        errors.append([abs(getattr(risk, name) - truth[name]) / max(abs(truth[name]), 1e-9) for name in _TOLERANCES])
    rows = [
        [name, *(f"{np.quantile(own, share):.3%}" for share in (0.5, 0.95, 1)), f"{np.sum(own > tolerance)}"]
        for (name, tolerance), own in zip(_TOLERANCES.items(), np.transpose(errors), strict=True)
    ]
    header = ["", "median", "95th percentile", "worst", "over 0.2% (gamma 0.5%)"]
    print_table(f"Relative errors at 1,000 steps; {len(errors)} random Americans against QuantLib", header, rows)


def print_trees(harness: Harness, device: str) -> None:
    for count in (1, _BATCH):
        _print_race(harness.race(_contenders(count, device)), count)
    _print_first_calls()
    if device == "cpu":
        _print_accuracy()


if __name__ == "__main__":
    job = _aadmc(Puts.drawn(int(sys.argv[1])), sys.argv[2])
    start = time.perf_counter()
    job.run()
    print(json.dumps([time.perf_counter() - start, peak_megabytes()]))
