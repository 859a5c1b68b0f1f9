"""Every workload in plain JAX, in log space. `blocked_jax` runs and differentiates them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers import heston_coefficients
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


def heston_asian(terms: HestonAsian, paths: int) -> Payoff:
    """aadmc's untilted step: the variance is a squared normal, with a floor and a dip just above it."""

    def values(c: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        def step(state: Pair, normals: jax.Array) -> tuple[Pair, jax.Array]:
            variance, log_return = state
            start = jnp.maximum(jnp.minimum(variance, c["dip_slope"] * variance + c["dip_shift"]), c["floor"])
            y = c["decay"] * start + c["y0"]
            shock = normals[0] * (2 * jnp.sqrt(y) + c["b"] * normals[0])
            end = y + (c["k"] + c["b"] * shock)
            own = jnp.sqrt(jnp.maximum(c["own"] + c["own_start"] * start + c["own_end"] * end, 1e-20))
            log_return += c["drift"] + c["drift_slope"] * start + c["load"] * shock + own * normals[1]
            return (end + c["decay"] * (variance - start), log_return), log_return

        today, normals = (jnp.full(lanes, c["v0"]), jnp.zeros(lanes)), jax.random.normal(key, (terms.steps, 2, lanes))
        # Repeating the step in the reverse sweep is faster than storing its intermediates.
        _, log_returns = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), today, normals)
        return c["discount"] * jnp.maximum(c["spot"] * jnp.exp(log_returns).mean(0) - terms.strike, 0.0)

    prepare = functools.partial(heston_coefficients.coefficients, terms)
    return Payoff(heston_coefficients.inputs_for(terms), values, prepare, vega_input="v0")


def _take(table: Any, index: jax.Array) -> jax.Array:
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def local_vol_barrier(terms: LocalVolBarrier, paths: int) -> Payoff:
    """aadmc's step, from three look-ups of the vol at the step's middle."""
    # This takes only the weekly steps. aadmc also stops at the grid's times, so it takes more.
    dt, grid = terms.maturity / terms.steps, grid_for(terms, into_step=0.5)
    width = half_width(terms.typical_vol, dt, paths)
    cell_ends = np.append(grid.nodes[1:-1], np.inf)[grid.first_cells]

    def prepare(inputs: Arrays) -> Arrays:
        deviations = dt**0.5 * jnp.matmul(grid.time_weights, inputs["vols"], precision="highest")
        slopes = jnp.diff(deviations) / np.diff(grid.nodes)
        # One gather then fetches a cell's intercept and slope, and one scatter returns their adjoints.
        lines = jnp.stack([deviations[:, :-1] - slopes * grid.nodes[:-1], slopes], axis=-1)
        return {"spot": inputs["spot"], "rate": inputs["rate"], "lines": lines}

    def deviation(lines: jax.Array, log_spot: jax.Array) -> jax.Array:
        low, high = grid.nodes[[0, -1]].tolist()
        log_spot = jnp.clip(log_spot, low, high)
        bucket = ((log_spot - low) * grid.buckets_per_unit).astype(jnp.int32)
        line = _take(lines, _take(grid.first_cells, bucket) + (log_spot > _take(cell_ends, bucket)))
        return line[..., 0] + line[..., 1] * log_spot

    def values(market: Arrays, key: jax.Array, lanes: int) -> jax.Array:
        carry = market["rate"] * dt

        def step(state: Pair, row: Pair) -> tuple[Pair, None]:
            (log_spot, highest), (lines, normals) = state, row
            here = deviation(lines, log_spot)
            centre = log_spot + (carry - here**2)
            up, down = deviation(lines, jnp.stack([centre + here, centre - here]))
            linear, curved = here / 2 + (up + down) / 4, (up - down) / 4
            convexity = linear**2 * (0.5 + curved) + curved**2
            log_spot += carry - convexity + linear * normals + curved * (normals**2 - 1)
            return (log_spot, jnp.maximum(highest, log_spot)), None

        today = jnp.log(market["spot"] / terms.spot)
        rows = market["lines"], jax.random.normal(key, (terms.steps, lanes))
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
