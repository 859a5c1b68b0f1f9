"""Every workload in plain JAX, in log space. `blocked_jax` runs and differentiates them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.local_vol_grid import grid_for
from benchmarks.peers.smoothing import half_width, rise
from benchmarks.terms import HestonAsian, LocalVolBarrier, OneAsset, WorstOfAutocallable

Arrays = dict[str, jax.Array]
Pair = tuple[jax.Array, jax.Array]


class Payoff(NamedTuple):
    """`values(prepare(inputs), key, lanes)` gives the present value of each of `lanes` paths."""

    inputs: dict[str, Any]
    values: Callable[[Arrays, jax.Array, int], jax.Array]
    prepare: Callable[[Arrays], Arrays] = dict
    vega_input: str = "vol"


def smooth_step(distance: jax.Array, width: float) -> jax.Array:
    return rise(jnp.clip(distance / width, -1.0, 1.0))


def _black_scholes_inputs(terms: OneAsset) -> dict[str, float]:
    return {"spot": terms.spot, "vol": terms.vol, "rate": terms.rate}


def _log_moves(market: Arrays, dt: Any, normals: jax.Array) -> jax.Array:
    return (market["rate"] - market["vol"] ** 2 / 2) * dt + market["vol"] * dt**0.5 * normals


def _vanilla(sign: float, terms: OneAsset | LocalVolBarrier, market: Arrays, log_return: jax.Array) -> jax.Array:
    payoff = jnp.maximum(sign * (market["spot"] * jnp.exp(log_return) - terms.strike), 0.0)
    return jnp.exp(-market["rate"] * terms.maturity) * payoff


def _running_sum(normals: jax.Array) -> jax.Array:
    """No input reaches this scan, so it needs no reverse sweep. On a CPU, `cumsum` is much slower."""
    return jax.lax.scan(lambda total, row: (total + row, total + row), jnp.zeros_like(normals[0]), normals)[1]


def _down_barrier(terms: OneAsset, paths: int, sign: float, knocks_out: bool) -> Payoff:
    dt = terms.maturity / terms.steps

    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        walk = _running_sum(jax.random.normal(key, (terms.steps, lanes)))
        drift = (market["rate"] - market["vol"] ** 2 / 2) * dt * jnp.arange(1, terms.steps + 1)[:, None]
        log_returns = drift + market["vol"] * dt**0.5 * walk
        log_return, lowest = log_returns[-1], log_returns.min(0)
        alive = smooth_step(lowest - jnp.log(terms.barrier / market["spot"]), half_width(terms.vol, dt, paths))
        return (alive if knocks_out else 1 - alive) * _vanilla(sign, terms, market, log_return)

    return Payoff(_black_scholes_inputs(terms), values)


def down_and_out_call(terms: OneAsset, paths: int) -> Payoff:
    return _down_barrier(terms, paths, 1.0, knocks_out=True)


def down_and_in_put(terms: OneAsset, paths: int) -> Payoff:
    return _down_barrier(terms, paths, -1.0, knocks_out=False)


def up_and_out_put(terms: OneAsset, paths: int) -> Payoff:
    """The last listed date is the maturity, and the rebate is paid at the hit."""
    dates = np.array(terms.dates)
    width = half_width(terms.vol, terms.maturity / terms.steps, paths)

    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        level = jnp.log(terms.barrier / market["spot"])

        def step(state: tuple[jax.Array, ...], row: tuple[jax.Array, ...]) -> tuple[tuple[jax.Array, ...], None]:
            (log_return, highest, was_alive, rebates), (dt, discount, normals) = state, row
            log_return += _log_moves(market, dt, normals)
            highest = jnp.maximum(highest, log_return)
            alive = smooth_step(level - highest, width)
            return (log_return, highest, alive, rebates + discount * (was_alive - alive)), None

        start = jnp.zeros(lanes), jnp.full(lanes, -jnp.inf), jnp.ones(lanes), jnp.zeros(lanes)
        rows = np.diff(dates, prepend=0), jnp.exp(-market["rate"] * dates), jax.random.normal(key, (len(dates), lanes))
        (log_return, _, alive, rebates), _ = jax.lax.scan(step, start, rows)
        return alive * _vanilla(-1.0, terms, market, log_return) + terms.rebate * rebates

    return Payoff(_black_scholes_inputs(terms), values)


def _one_step(terms: OneAsset, value: Callable[[Arrays, jax.Array], jax.Array]) -> Payoff:
    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        return value(market, _log_moves(market, terms.maturity, jax.random.normal(key, (lanes,))))

    return Payoff(_black_scholes_inputs(terms), values)


def european_put(terms: OneAsset, paths: int) -> Payoff:
    return _one_step(terms, lambda market, log_return: _vanilla(-1.0, terms, market, log_return))


def digital_call(terms: OneAsset, paths: int) -> Payoff:
    def value(market: Arrays, log_return: jax.Array) -> jax.Array:
        distance = log_return - jnp.log(terms.strike / market["spot"])
        in_the_money = smooth_step(distance, half_width(terms.vol, terms.maturity, paths))
        return jnp.exp(-market["rate"] * terms.maturity) * in_the_money

    return _one_step(terms, value)


def continuous_down_and_out_call(terms: OneAsset, paths: int) -> Payoff:
    def value(market: Arrays, log_return: jax.Array) -> jax.Array:
        headroom = jnp.log(market["spot"] / terms.barrier)
        exponent = -2 * headroom * jnp.maximum(headroom + log_return, 0.0) / (market["vol"] ** 2 * terms.maturity)
        return (1 - jnp.exp(exponent)) * _vanilla(1.0, terms, market, log_return)

    return _one_step(terms, value)


def heston_step(
    market: Arrays, dt: float, variance: jax.Array, normals: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, ...]:
    """Abi Jaber's iVi step. Returns the next variance, the log-spot's move and the chance of the root taken."""
    kappa, theta, xi, rho = (market[name] for name in ("kappa", "theta", "xi", "rho"))
    decay_time = -jnp.expm1(-kappa * dt) / kappa
    mean, scale = variance * decay_time + theta * (dt - decay_time), xi * decay_time
    spread = scale * jnp.abs(normals[0]) * jax.lax.rsqrt(2 * mean)
    ratio = 1 + spread * (spread + jnp.sqrt(2 + spread**2))
    takes_smaller = uniform * (1 + ratio) < ratio
    integrated = mean * jnp.where(takes_smaller, 1 / ratio, ratio)
    shock = (integrated - mean) / scale
    move = market["rate"] * dt - integrated / 2 + rho * shock + jnp.sqrt((1 - rho**2) * integrated) * normals[1]
    next_variance = jnp.maximum(variance + kappa * (theta * dt - integrated) + xi * shock, 0.0)
    return next_variance, move, jnp.where(takes_smaller, ratio, 1.0) / (1 + ratio)


def heston_asian(terms: HestonAsian, paths: int) -> Payoff:
    dt = terms.maturity / terms.steps

    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        def step(state: tuple[jax.Array, ...], draws: Pair) -> tuple[tuple[jax.Array, ...], None]:
            variance, log_return, total, score = state
            variance, move, chance = heston_step(market, dt, variance, *draws)
            log_return += move
            # Zero, with the derivative of log(chance).
            score += chance / jax.lax.stop_gradient(chance) - 1
            return (variance, log_return, total + jnp.exp(log_return), score), None

        normal_key, uniform_key = jax.random.split(key)
        normals = jax.random.normal(normal_key, (terms.steps, 2, lanes))
        uniforms = jax.random.uniform(uniform_key, (terms.steps, lanes))
        start = jnp.full(lanes, market["v0"]), jnp.zeros(lanes), jnp.zeros(lanes), jnp.zeros(lanes)
        (_, _, total, score), _ = jax.lax.scan(step, start, (normals, uniforms))
        average = market["spot"] * total / terms.steps
        value = jnp.exp(-market["rate"] * terms.maturity) * jnp.maximum(average - terms.strike, 0.0)
        # The baseline leaves out the path's own value, which would bias the Greeks.
        baseline = (value.sum() - value) / (lanes - 1)
        return value + jax.lax.stop_gradient(value - baseline) * score

    inputs = {name: getattr(terms, name) for name in ("spot", "rate", "v0", "kappa", "theta", "xi", "rho")}
    return Payoff(inputs, values, vega_input="v0")


def local_vol_barrier(terms: LocalVolBarrier, paths: int) -> Payoff:
    dt, grid = terms.maturity / terms.steps, grid_for(terms)
    width = half_width(terms.typical_vol, dt, paths)

    def prepare(inputs: Arrays) -> Arrays:
        vols = jnp.matmul(grid.time_weights, inputs["vols"], precision="highest")
        # One gather then fetches a cell's vol and its rise, and one scatter returns their adjoints.
        return {**inputs, "vols": jnp.stack([vols[:, :-1], jnp.diff(vols)], axis=-1)}

    def local_vol(vols: jax.Array, log_spot: jax.Array) -> jax.Array:
        nodes = jnp.asarray(grid.nodes)
        log_spot = jnp.clip(log_spot, nodes[0], nodes[-1])
        cell = jnp.asarray(grid.first_cells)[((log_spot - nodes[0]) * grid.buckets_per_unit).astype(jnp.int32)]
        cell = jnp.minimum(cell + (log_spot >= nodes[cell + 1]), len(nodes) - 2)
        weight = (log_spot - nodes[cell]) / (nodes[cell + 1] - nodes[cell])
        pairs = vols[cell]
        return pairs[:, 0] + weight * pairs[:, 1]

    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        def step(state: Pair, row: Pair) -> tuple[Pair, None]:
            (log_spot, highest), (vols, normals) = state, row
            log_spot += _log_moves({"rate": market["rate"], "vol": local_vol(vols, log_spot)}, dt, normals)
            return (log_spot, jnp.maximum(highest, log_spot)), None

        today = jnp.log(market["spot"] / terms.spot)
        rows = market["vols"], jax.random.normal(key, (terms.steps, lanes))
        (log_spot, highest), _ = jax.lax.scan(step, (jnp.full(lanes, today), jnp.full(lanes, -jnp.inf)), rows)
        alive = smooth_step(jnp.log(terms.barrier / terms.spot) - highest, width)
        return alive * _vanilla(1.0, terms, market, log_spot - today)

    return Payoff({"spot": terms.spot, "rate": terms.rate, "vols": terms.vols}, values, prepare, vega_input="vols")


def autocallable(terms: WorstOfAutocallable, paths: int) -> Payoff:
    dt, period = terms.maturity / terms.steps, terms.maturity / terms.calls
    assets, days = len(terms.spots), terms.steps // terms.calls
    daily_width, call_width = (half_width(float(np.mean(terms.vols)), interval, paths) for interval in (dt, period))

    def prepare(inputs: Arrays) -> Arrays:
        return {
            "start": jnp.log(inputs["spot"] / jnp.array(terms.spots))[:, None],
            "drift": ((inputs["rate"] - inputs["vol"] ** 2 / 2) * dt)[:, None],
            "loadings": inputs["vol"][:, None] * dt**0.5 * jnp.linalg.cholesky(inputs["correlation"]),
            "discounts": jnp.exp(-inputs["rate"] * period * jnp.arange(1, terms.calls + 1)),
        }

    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        def quarter(state: Pair, key: jax.Array) -> tuple[Pair, jax.Array]:
            walks = _running_sum(jax.random.normal(key, (days, assets, lanes)))
            # A sum, unlike a matrix product, fuses with the minimum below.
            shocks = sum(market["loadings"][:, factor, None] * walks[:, factor, None] for factor in range(assets))
            levels = state[0] + (market["drift"] * jnp.arange(1, days + 1)[:, None, None] + shocks)
            return (levels[-1], jnp.minimum(state[1], levels.min(0))), levels[-1].min(0)

        def call_date(state: Pair, worst: jax.Array) -> tuple[Pair, jax.Array]:
            alive, owed = state[0], state[1] + terms.coupon
            pays = smooth_step(worst - jnp.log(terms.coupon_barrier), call_width)
            called = smooth_step(worst - jnp.log(terms.trigger), call_width)
            return (alive * (1 - called), owed * (1 - pays)), alive * (pays * owed + called)

        start = jnp.broadcast_to(market["start"], (assets, lanes)), jnp.full((assets, lanes), jnp.inf)
        (_, lowest), worsts = jax.lax.scan(quarter, start, jax.random.split(key, terms.calls))
        (alive, _), flows = jax.lax.scan(call_date, (jnp.ones(lanes), jnp.zeros(lanes)), worsts)
        knocked_in = smooth_step(jnp.log(terms.knock_in) - lowest.min(0), daily_width)
        redemption = alive * (1 - knocked_in * jnp.maximum(1 - jnp.exp(worsts[-1]), 0.0))
        return terms.notional * (market["discounts"][:, None] * flows.at[-1].add(redemption)).sum(0)

    inputs = {"spot": terms.spots, "vol": terms.vols, "rate": terms.rate, "correlation": terms.correlation}
    return Payoff(inputs, values, prepare)
