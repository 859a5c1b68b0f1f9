"""What all market data that is quoted by time shares."""

import jax.numpy as jnp

from aadmc.core.inputs import Inputs, field
from aadmc.core.rules import TIME, refuse
from aadmc.core.types import Array

TIMES = TIME.but(is_date=False, ndims=(1,), increasing=True, most=1000)


class Pillars(Inputs):
    """Numbers at increasing times."""

    times: Array = field(TIMES)

    def check_length(self, name: str) -> None:
        values = getattr(self, name)
        if len(values) != len(self.times):
            fix = f"it must have one entry for each of the {len(self.times)} times"
            raise refuse(f"{type(self).__name__} {name}", values, fix)


def ramps(nodes: Array, x: Array) -> Array:
    """How far `x` has come through each gap between nodes, from 0 to 1, along a new last axis.

    On a node it counts as in the gap before, so that slopes there are those of one side.
    """
    fraction = (jnp.asarray(x)[..., None] - nodes[:-1]) / (nodes[1:] - nodes[:-1])
    return jnp.where(fraction > 1, 1.0, jnp.where(fraction > 0, fraction, 0.0))


def locate(nodes: Array, x: Array) -> tuple[Array, Array]:
    """For each entry of a list `x`: its gap between nodes, and its entry for that gap in `ramps`."""
    if len(nodes) == 1:
        return jnp.zeros(len(x), int), jnp.zeros(len(x))
    gap = (x[:, None] > nodes[1:-1]).sum(axis=1)
    # Not an index, whose adjoint a GPU would add in an order that differs from run to run.
    start, end = jnp.stack([nodes[:-1], nodes[1:]]) @ (gap == jnp.arange(len(nodes) - 1)[:, None])
    fraction = (x - start) / (end - start)
    return gap, jnp.where(fraction > 1, 1.0, jnp.where(fraction > 0, fraction, 0.0))
