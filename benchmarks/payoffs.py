"""Copies of built-in products as a user would write them with `Payoff`, timed beside the originals."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

import aadmc as am
from aadmc.core.protocol import Now
from benchmarks.harness import Contender, Harness
from benchmarks.routes import GREEKS
from benchmarks.tables import print_race
from benchmarks.terms import HestonAsian, OneAsset
from benchmarks.workloads import WORKLOADS

Numbers = dict[str, jax.Array]

# Today is not a monitoring date, so the running minimum does not start at the spot.
_ABOVE_ANY_SPOT = 1e6


def _barrier_on_log_spot(contract: OneAsset) -> am.Payoff:
    def pay(terms: Numbers, low: jax.Array, now: Now) -> jax.Array:
        return am.above(low, jnp.log(terms["barrier"])) * jnp.maximum(now.spot - terms["strike"], 0.0)

    return am.Payoff(
        contract.maturity,
        pay,
        dates=contract.steps,
        on_date=lambda terms, low, now: (jnp.minimum(low, now.log_spot), 0.0),
        state=math.log(_ABOVE_ANY_SPOT),
        terms={"strike": contract.strike, "barrier": contract.barrier},
        settled=lambda terms, low: am.above(low, jnp.log(terms["barrier"])) == 0,
    )


def _barrier_on_spot(contract: OneAsset) -> am.Payoff:
    def pay(terms: Numbers, low: jax.Array, now: Now) -> jax.Array:
        return am.above(low, terms["barrier"]) * jnp.maximum(now.spot - terms["strike"], 0.0)

    return am.Payoff(
        contract.maturity,
        pay,
        dates=contract.steps,
        on_date=lambda terms, low, now: (jnp.minimum(low, now.spot), 0.0),
        state=_ABOVE_ANY_SPOT,
        terms={"strike": contract.strike, "barrier": contract.barrier},
        settled=lambda terms, low: am.above(low, terms["barrier"]) == 0,
    )


def _asian(contract: HestonAsian) -> am.Payoff:
    return am.Payoff(
        contract.maturity,
        lambda terms, total, now: jnp.maximum(total / contract.steps - terms["strike"], 0.0),
        dates=contract.steps,
        on_date=lambda terms, total, now: (total + now.spot, 0.0),
        state=0.0,
        terms={"strike": contract.strike},
    )


_COPIES: dict[str, dict[str, Callable[[Any], am.Payoff]]] = {
    "W1": {"Payoff on log_spot": _barrier_on_log_spot, "Payoff on spot": _barrier_on_spot},
    "W2": {"Payoff": _asian},
}


def print_payoffs(harness: Harness, names: Sequence[str], device: str, paths: int | None) -> None:
    for name in (name for name in names if name in _COPIES):
        workload = WORKLOADS[name]
        count, built_in = paths or workload.paths[device], workload.trade(workload.terms)
        copies = {label: built_in._replace(product=copy(workload.terms)) for label, copy in _COPIES[name].items()}
        contenders = [
            Contender(f"{label}: {GREEKS.name}", functools.partial(GREEKS.job, trade, count))
            for label, trade in {"built-in": built_in, **copies}.items()
        ]
        print_race(f"{name} as a Payoff", harness.race(contenders), count, workload.terms.steps)
