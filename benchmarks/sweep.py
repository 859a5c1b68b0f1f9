"""Contracts and sizes that nobody tuned to, beside blocked JAX."""

from collections.abc import Callable
from typing import Any

import aadmc as am
from benchmarks.harness import Harness, Result
from benchmarks.routes import GREEKS, Trade
from benchmarks.tables import duration, figure, print_table, significant
from benchmarks.terms import OneAsset
from benchmarks.workloads import Peer, Workload, black_scholes, blocked_jax, unblocked_jax

_SIZES = (1_000, 100_000, 10_000_000)
_PEER_PATH_STEPS = {"cpu": 1e7, "gpu": 1e9}
_LISTED_DATES = (0.04, 0.1, 0.25, 0.3, 0.5, 0.55, 0.75, 0.9, 1.0, 1.2, 1.25, 1.4, 1.5)

# The key names the same payoff in `peers.jax_payoffs`.
_CONTRACTS: dict[str, tuple[str, OneAsset, Callable[[OneAsset], Any]]] = {
    "up_and_out_put": (
        "Up-and-out put, 13 listed dates, rebate",
        OneAsset(
            len(_LISTED_DATES), vol=0.3, strike=105.0, maturity=1.5, barrier=118.0, rebate=2.0, dates=_LISTED_DATES
        ),
        lambda t: am.Barrier("put", t.strike, t.maturity, t.barrier, "up-out", list(t.dates), rebate=t.rebate),
    ),
    "down_and_in_put": (
        "Down-and-in put, 26 dates",
        OneAsset(26, vol=0.25, maturity=0.5, barrier=85.0),
        lambda t: am.Barrier("put", t.strike, t.maturity, t.barrier, "down-in", t.steps),
    ),
    "continuous_down_and_out_call": (
        "Down-and-out call, continuous",
        OneAsset(1, barrier=90.0),
        lambda t: am.Barrier("call", t.strike, t.maturity, t.barrier, "down-out", "continuous"),
    ),
    "digital_call": ("Digital call", OneAsset(1, strike=110.0), lambda t: am.Digital("call", t.strike, t.maturity)),
    "european_put": ("European put", OneAsset(1, maturity=2.0), lambda t: am.European("put", t.strike, t.maturity)),
}


def _workload(payoff: str, device: str, paths: int) -> Workload:
    title, terms, product = _CONTRACTS[payoff]
    share = min(1.0, _PEER_PATH_STEPS[device] / (paths * terms.steps))
    peers: list[Peer] = [blocked_jax(payoff, share=share), unblocked_jax(payoff, share)]
    return Workload(title, terms, lambda terms: Trade(product(terms), black_scholes(terms)), {}, peers, [GREEKS])


def _cells(results: list[Result], paths: int) -> list[str]:
    if problem := next((f"{result.name} {result.problem}" for result in results if result.problem), None):
        return [problem]
    ours, theirs = (result.seconds_for(paths) for result in results)
    prices, deltas, _ = zip(*(result.figures for result in results), strict=True)
    pairs = [" / ".join(map(figure, pair)) for pair in (prices, deltas)]
    return [duration(ours), duration(theirs), f"{significant(theirs / ours)}x", *pairs]


def print_sweep(harness: Harness, device: str) -> None:
    brief = Harness(harness.seconds / 4, harness.clock)
    rows = []
    for payoff in _CONTRACTS:
        for paths in _SIZES:
            workload = _workload(payoff, device, paths)
            rows.append([workload.title, f"{paths:,}", *_cells(brief.race(workload.contenders(device, paths)), paths)])
    harness.failed |= brief.failed
    peer = "blocked JAX" if device == "cpu" else "tutorial JAX"
    header = ["", "paths", "aadmc", peer, "ratio", "price (aadmc / JAX)", "delta (aadmc / JAX)"]
    print_table("Other contracts and sizes: price and Greeks, float32", header, rows)
