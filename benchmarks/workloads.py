"""The workloads, one entry each: the numbers, the same trade in aadmc, and the peers."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import aadmc as am
from benchmarks.harness import Contender, Job
from benchmarks.routes import GRAD, GREEKS, JITTED_GRAD, MAIN_ROUTES, PRICE, Route, Trade
from benchmarks.terms import HestonAsian, LocalVolBarrier, OneAsset, Terms, WorstOfAutocallable

_XLA_CPU_SHARE = 0.125


class Peer(NamedTuple):
    """Calls `function(terms, paths, *arguments)` from `benchmarks.peers`, which is imported only if it runs.

    A slow peer runs a `share` of the workload's paths, and its time is scaled up.
    """

    name: str
    device: str
    function: str
    arguments: tuple[Any, ...] = ()
    share: float = 1.0

    def job(self, terms: Terms, paths: int) -> Job:
        module, function = self.function.split(".")
        prepare = getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)
        return prepare(terms, max(round(paths * self.share), 2), *self.arguments)


class Workload(NamedTuple):
    title: str
    terms: Terms
    trade: Callable[[Any], Trade]
    paths: dict[str, int]
    peers: Sequence[Peer]
    routes: Sequence[Route] = MAIN_ROUTES

    def contenders(self, device: str, paths: int) -> list[Contender]:
        def job(route: Route) -> Job:
            share = _XLA_CPU_SHARE if (route.backend, device) == ("xla", "cpu") else 1.0
            return route.job(self.trade(self.terms), max(round(paths * share), 2))

        ours = [Contender(route.name, functools.partial(job, route)) for route in self.routes]
        peers = [peer for peer in self.peers if peer.device == device]
        return ours + [Contender(peer.name, functools.partial(peer.job, self.terms, paths)) for peer in peers]


def blocked_jax(payoff: str, dtype: str = "float32", share: float = 0.125) -> Peer:
    return Peer(f"blocked JAX, {dtype}", "cpu", "blocked_jax.blocked", (payoff, dtype), share)


def unblocked_jax(payoff: str, share: float) -> Peer:
    return Peer("tutorial JAX, float32", "gpu", "blocked_jax.unblocked", (payoff,), share)


def black_scholes(terms: OneAsset) -> am.BlackScholes:
    return am.BlackScholes(terms.spot, terms.vol, terms.rate)


def down_and_out_call(terms: OneAsset) -> Trade:
    option = am.Barrier("call", terms.strike, terms.maturity, terms.barrier, "down-out", monitoring=terms.steps)
    return Trade(option, black_scholes(terms))


def heston_asian(terms: HestonAsian) -> Trade:
    model = am.Heston(terms.spot, terms.rate, terms.v0, terms.kappa, terms.theta, terms.xi, terms.rho)
    return Trade(am.Asian("call", terms.strike, terms.maturity, fixings=terms.steps), model, vega_input="v0")


def local_vol(terms: LocalVolBarrier) -> am.LocalVol:
    return am.LocalVol(terms.spot, terms.rate, terms.times, terms.spots, terms.vols)


def local_vol_barrier(terms: LocalVolBarrier) -> Trade:
    option = am.Barrier("call", terms.strike, terms.maturity, terms.barrier, "up-out", monitoring=terms.steps)
    return Trade(option, local_vol(terms), vega_input="vols")


def local_vol_asian(terms: LocalVolBarrier) -> Trade:
    option = am.Asian("call", terms.strike, terms.maturity, fixings=terms.steps)
    return Trade(option, local_vol(terms), vega_input="vols")


def autocallable(terms: WorstOfAutocallable) -> Trade:
    spots = np.array(terms.spots)
    note = am.Autocallable(
        maturity=terms.maturity,
        calls=terms.calls,
        trigger=terms.trigger,
        coupon=terms.coupon,
        coupon_barrier=terms.coupon_barrier,
        knock_in=terms.knock_in,
        monitoring=terms.steps,
        memory=True,
        notional=terms.notional,
        initial=spots,
    )
    return Trade(note, am.BlackScholes(spots, np.array(terms.vols), terms.rate, correlation=terms.correlation))


_LOG_EULER_CUDA = Peer("CUDA, Greeks by hand, log-Euler with one look-up", "gpu", "cuda.local_vol_by_hand")

WORKLOADS = {
    "W1": Workload(
        "Daily down-and-out call under Black-Scholes",
        OneAsset(steps=365),
        down_and_out_call,
        {"cpu": 200_000, "gpu": 5_000_000},
        [
            blocked_jax("down_and_out_call"),
            blocked_jax("down_and_out_call", "float64"),
            Peer("Numba, float64", "cpu", "numba_barrier.down_and_out_call", share=0.5),
            Peer("tutorial JAX, float32", "cpu", "tutorial_jax.down_and_out_call", share=0.05),
            Peer("QuantLib bumps, float64", "cpu", "quantlib.down_and_out_call", share=0.01),
            Peer("tutorial JAX, float32", "gpu", "tutorial_jax.down_and_out_call"),
            Peer("textbook CUDA, price alone", "gpu", "cuda.textbook_barrier"),
            Peer("CUDA, Greeks by hand", "gpu", "cuda.barrier_by_hand", (False,)),
            Peer("CUDA, Greeks by hand, lane refill", "gpu", "cuda.barrier_by_hand", (True,)),
        ],
        routes=(GREEKS, PRICE, GRAD, JITTED_GRAD, *MAIN_ROUTES[2:], Route("greeks", "float64", "xla")),
    ),
    "W2": Workload(
        "Daily arithmetic Asian call under Heston (vega is d/dv0)",
        HestonAsian(),
        heston_asian,
        {"cpu": 100_000, "gpu": 5_000_000},
        [
            blocked_jax("heston_asian"),
            blocked_jax("heston_asian", "float64", share=0.0625),
            Peer("Numba, float64", "cpu", "numba_heston.asian_call", share=0.25),
            unblocked_jax("heston_asian", share=0.125),
        ],
    ),
    "W3": Workload(
        "Weekly up-and-out call under 36 x 30 local vols",
        LocalVolBarrier(time_nodes=36, spot_nodes=30),
        local_vol_barrier,
        {"cpu": 200_000, "gpu": 500_000},
        [
            blocked_jax("local_vol_barrier"),
            blocked_jax("local_vol_barrier", "float64", share=0.0625),
            unblocked_jax("local_vol_barrier", share=0.1),
            _LOG_EULER_CUDA,
        ],
    ),
    "W3-dense": Workload(
        "Weekly up-and-out call under 100 x 100 local vols",
        LocalVolBarrier(time_nodes=100, spot_nodes=100),
        local_vol_barrier,
        {"cpu": 200_000, "gpu": 500_000},
        [blocked_jax("local_vol_barrier"), _LOG_EULER_CUDA],
        routes=(GREEKS, PRICE),
    ),
    # Every path pays, so none skips its reverse sweep: the worst case for the cost of risks over the price.
    "W3-asian": Workload(
        "Deep in-the-money weekly Asian call under 36 x 30 local vols",
        LocalVolBarrier(time_nodes=36, spot_nodes=30, strike=20.0),
        local_vol_asian,
        {"cpu": 100_000, "gpu": 500_000},
        [],
        routes=(GREEKS, PRICE),
    ),
    "W4": Workload(
        "Worst-of autocallable on 5 assets, with a daily knock-in",
        WorstOfAutocallable(),
        autocallable,
        {"cpu": 20_000, "gpu": 1_000_000},
        [
            blocked_jax("autocallable"),
            blocked_jax("autocallable", "float64", share=0.0625),
            unblocked_jax("autocallable", share=0.25),
        ],
    ),
}
