"""Tuned JAX: a loop over small blocks of paths with the adjoint inside it, so that the tape stays in cache."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import Figures, Job
from benchmarks.peers import jax_payoffs
from benchmarks.peers.jax_payoffs import Arrays
from benchmarks.terms import Terms

# On AVX2, 512 was as fast as 128 or 2,048 on every workload, and faster on some.
_FEWEST_LANES = 512
# Short paths need wider blocks to hide the cost of the loop.
_PATH_STEPS_A_BLOCK = 16_384


def blocked(terms: Terms, paths: int, payoff: str, dtype: str) -> Job:
    """`payoff` names a function in `jax_payoffs`. Each of JAX's devices takes an equal share of the blocks."""
    devices = jax.local_devices()
    lanes = min(paths, _FEWEST_LANES * max(1, _PATH_STEPS_A_BLOCK // (_FEWEST_LANES * terms.steps)))
    blocks = max(1, round(paths / (lanes * len(devices))))
    return _job(getattr(jax_payoffs, payoff)(terms, paths), dtype, devices, blocks, lanes)


def unblocked(terms: Terms, paths: int, payoff: str) -> Job:
    """All paths in one block, as a tutorial would run them."""
    return _job(getattr(jax_payoffs, payoff)(terms, paths), "float32", jax.local_devices()[:1], 1, paths)


def _job(payoff: jax_payoffs.Payoff, dtype: str, devices: list[jax.Device], blocks: int, lanes: int) -> Job:
    @jax.jit
    def greeks(inputs: Arrays, key: jax.Array) -> tuple[jax.Array, Arrays]:
        coefficients, pull_back = jax.vjp(payoff.prepare, inputs)

        def block(key: jax.Array) -> tuple[jax.Array, Arrays]:
            return jax.value_and_grad(lambda c: jnp.mean(payoff.values(c, key, lanes)))(coefficients)

        price, adjoints = jax.tree.map(lambda x: x.mean(0), jax.lax.map(block, jax.random.split(key, blocks)))
        return price, pull_back(adjoints)[0]

    wide, on_cpu = dtype == "float64", devices[0].platform == "cpu"
    inputs = {name: np.asarray(value, dtype) for name, value in payoff.inputs.items()}
    with jax.enable_x64(wide):
        shares = [jax.device_put((inputs, jax.random.key(seed)), device) for seed, device in enumerate(devices)]

    def run() -> Figures:
        # The partitionable generator hashes twice as much for 32-bit draws, and only sharded arrays need it.
        with jax.enable_x64(wide), jax.threefry_partitionable(not on_cpu):
            results = jax.device_get([greeks(*share) for share in shares])
        figures = [(price, risks["spot"].sum(), risks[payoff.vega_input].sum()) for price, risks in results]
        return Figures(*np.mean(figures, axis=0).tolist())

    return Job(run, len(devices) * blocks * lanes)
