"""Early exercise by regression, with training and Greeks included."""

import functools

import aadmc as am
from benchmarks.harness import Contender, Harness, Job
from benchmarks.routes import DEFAULT, Trade
from benchmarks.tables import print_race

_PUT = Trade(am.Bermudan("put", 40, 1, 50), am.BlackScholes(36, 0.2, 0.06))
_MAX_CALL = Trade(am.Bermudan("call", 100, 3, 9, on="best"), am.BlackScholes([100] * 5, 0.2, 0.05, 0.1, 0.0))
_QUANTLIB_PATHS = 100_000


def _quantlib() -> Job:
    from benchmarks.peers.quantlib_options import Contract, by_regression

    return by_regression(Contract("put", 36, 40, 365, 0.2, 0.06), 50, _QUANTLIB_PATHS)


def print_exercise(harness: Harness, device: str) -> None:
    def ours(name: str, trade: Trade, paths: int) -> Contender:
        return Contender(f"aadmc greeks, {name}", functools.partial(DEFAULT.job, trade, paths))

    american = _PUT._replace(product=am.American("put", 40, 1))
    for paths in (100_000, 1_000_000):
        peers = [Contender("QuantLib, price alone", _quantlib)] * (device == "cpu")
        puts = [ours("50 dates", _PUT, paths), ours("American", american, paths), *peers]
        print_race("The put of Longstaff and Schwartz", harness.race(puts), paths, 50)
    print_race("Bermudan max-call on five assets", harness.race([ours("9 dates", _MAX_CALL, 10**6)]), 10**6, 9)
