"""JAX as tutorials teach it: `grad` of a scan over all paths at once, with `jax.random`."""

import jax
import jax.numpy as jnp

from benchmarks.harness import Figures, Job
from benchmarks.peers.jax_payoffs import smooth_step
from benchmarks.peers.smoothing import half_width
from benchmarks.terms import OneAsset


def down_and_out_call(terms: OneAsset, paths: int) -> Job:
    dt = terms.maturity / terms.steps
    width = half_width(terms.vol, dt, paths)

    def price(spot: jax.Array, vol: jax.Array, rate: jax.Array, key: jax.Array) -> jax.Array:
        def step(state: tuple[jax.Array, jax.Array], key: jax.Array) -> tuple[tuple[jax.Array, jax.Array], None]:
            spots, lowest = state
            spots *= jnp.exp((rate - vol**2 / 2) * dt + vol * dt**0.5 * jax.random.normal(key, (paths,)))
            return (spots, jnp.minimum(lowest, spots)), None

        start = jnp.full(paths, spot), jnp.full(paths, jnp.inf)
        (spots, lowest), _ = jax.lax.scan(step, start, jax.random.split(key, terms.steps))
        alive = smooth_step(jnp.log(lowest / terms.barrier), width)
        return jnp.exp(-rate * terms.maturity) * jnp.mean(alive * jnp.maximum(spots - terms.strike, 0))

    greeks, key = jax.jit(jax.value_and_grad(price, argnums=(0, 1, 2))), jax.random.key(0)

    def run() -> Figures:
        value, (delta, vega, _) = jax.device_get(greeks(terms.spot, terms.vol, terms.rate, key))
        return Figures(float(value), float(delta), float(vega))

    return Job(run, paths)
