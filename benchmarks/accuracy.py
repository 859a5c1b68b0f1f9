"""The time to a given standard error: each estimator against the plain one, and second order against first."""

import functools
from typing import Any

import numpy as np

import aadmc as am
from benchmarks.harness import Contender, Figures, Harness, Job, Result
from benchmarks.routes import Trade
from benchmarks.tables import duration, print_table, significant
from benchmarks.workloads import WORKLOADS

_PATHS = {"cpu": 2**16, "gpu": 2**22}
_FIGURES = ("price", "delta", "vega")
_UNAIDED = {"conditioning": False, "control_variates": False}
_ESTIMATORS: dict[str, dict[str, Any]] = {
    "plain": {"sampler": "pseudo"},
    "default": {},
    "antithetic": {"sampler": "antithetic", **_UNAIDED},
    "Sobol": {"sampler": "sobol", **_UNAIDED},
}
# W1's delta is to be known to this share.
_TARGET = 1e-3


def _workload(name: str) -> Trade:
    return WORKLOADS[name].trade(WORKLOADS[name].terms)


def _trades() -> dict[str, Trade]:
    barrier, flat, _ = _workload("W1")
    asian, heston, _ = _workload("W2")
    note, assets, _ = _workload("W4")
    return {
        "W1": Trade(barrier, flat),
        "Daily Asian, Black-Scholes": Trade(asian, flat),
        "Monthly down-and-in put": Trade(am.Barrier("put", 100, 1.5, 80, "down-in", 18), flat),
        "Daily up-and-out call": Trade(barrier.replace(knock="up-out", barrier=120), flat),
        "European put": Trade(am.European("put", 100, 2), flat),
        "W4, knock-in at maturity": Trade(note.replace(monitoring=1), assets),
        "W4": Trade(note, assets),
        "W2": Trade(asian, heston),
        "Digital, Heston": Trade(am.Digital("call", 100, 1), heston),
    }


def _contender(name: str, engine: am.MonteCarlo, trade: Trade, risks: dict[str, am.Risk], order: int = 1) -> Contender:
    def run() -> Figures:
        risks[name] = engine.greeks(trade.product, trade.model, order=order)
        return Figures(risks[name].price)

    return Contender(name, functools.partial(Job, run, engine.paths))


def _cost(result: Result, risk: am.Risk, figure: str) -> float:
    """Time times variance: in proportion to the time to any given error, if that falls as the root of the paths."""
    return min(result.times) * float(np.mean(np.square(getattr(risk.stderr, figure))))


def _print_estimators(harness: Harness, paths: int) -> None:
    rows = []
    for title, trade in _trades().items():
        risks: dict[str, am.Risk] = {}
        engines = {name: am.MonteCarlo(paths, **settings) for name, settings in _ESTIMATORS.items()}
        plain, *others = harness.race([_contender(name, mc, trade, risks) for name, mc in engines.items()])
        for result in others:
            if problem := plain.problem or result.problem:
                rows.append([f"{title}: {result.name}", problem])
                continue
            gains = [_cost(plain, risks["plain"], each) / _cost(result, risks[result.name], each) for each in _FIGURES]
            times = [duration(min(each.times)) for each in (result, plain)]
            rows.append([f"{title}: {result.name}", *times, *(f"{significant(gain)}x" for gain in gains)])
    print_table(f"How much sooner than a plain run, at {paths:,} paths", ["", "time", "plain", *_FIGURES], rows)


def _print_second_order(harness: Harness, paths: int) -> None:
    rows, trades = [], _trades()
    for title in ("W1", "Daily Asian, Black-Scholes", "W2"):
        risks: dict[str, am.Risk] = {}
        engine = am.MonteCarlo(paths)
        first, second = harness.race([_contender(f"order={n}", engine, trades[title], risks, n) for n in (1, 2)])
        if problem := first.problem or second.problem:
            rows.append([title, problem])
            continue
        risk, ratio = risks[second.name], min(second.times) / min(first.times)
        rows.append(
            [title, duration(min(second.times)), f"{ratio:.2f}x", f"{risk.gamma:.6f}", f"{risk.stderr.gamma:.1e}"]
        )
    print_table(f"Second order, at {paths:,} paths", ["", "time", "against order=1", "gamma", "stderr"], rows)


def _print_delta_race(harness: Harness, device: str) -> None:
    """The peers use the plain estimator, so their time is scaled to the paths that it would take."""
    workload, (option, model, _) = WORKLOADS["W1"], _workload("W1")
    paths = workload.paths[device]
    plain = am.MonteCarlo(paths, sampler="pseudo").greeks(option, model)
    needed = round(paths * (plain.stderr.delta / (_TARGET * plain.delta)) ** 2)

    def to_tolerance() -> Figures:
        risk = am.MonteCarlo(10**9).greeks(option, model, tolerance={"delta": _TARGET * plain.delta})
        return Figures(risk.price, risk.delta)

    peers = [
        each for each in workload.contenders(device, paths) if "aadmc" not in each.name and "alone" not in each.name
    ]
    ours, *others = harness.race([Contender("aadmc, tolerance=", functools.partial(Job, to_tolerance, needed)), *peers])
    rows = [
        [each.name, each.problem]
        if each.problem or ours.problem
        else [
            each.name,
            duration(each.seconds_for(needed)),
            f"{significant(each.seconds_for(needed) / min(ours.times))}x",
        ]
        for each in (ours, *others)
    ]
    print_table(
        f"W1's delta to {_TARGET:.1%}, for which a plain run needs {needed:,} paths", ["", "time", "ratio"], rows
    )


def print_accuracy(harness: Harness, device: str, paths: int | None) -> None:
    unfiltered = Harness(harness.seconds / 2, harness.clock)
    _print_estimators(unfiltered, paths or _PATHS[device])
    _print_second_order(unfiltered, paths or 4 * _PATHS[device])
    _print_delta_race(unfiltered, device)
    harness.failed |= unfiltered.failed
