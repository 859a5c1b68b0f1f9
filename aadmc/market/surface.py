"""A grid of vols that a path can look up at any log-return: bilinear inside, and flat outside."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.types import Array

#: A look-up finds its cell through at most this many equal buckets. No bucket may hold two nodes.
BUCKETS = 2048


class Surface(NamedTuple):
    """One asset's grid, in log-returns."""

    low: Array
    high: Array
    buckets_per_unit: Array
    #: For each bucket: the cell in which it starts, and the node at which that cell ends.
    buckets: Array
    #: For each gap in time and cell: vol = c0 + c1 x + (c2 + c3 x) weight, the weight running from 0 to 1.
    cells: Array

    def vol(self, row: Array, weight: Array, x: Array) -> Array:
        x = jnp.minimum(jnp.maximum(x, self.low), self.high)
        bucket = ((x - self.low) * self.buckets_per_unit).astype(np.int32)
        first, edge = lax.stop_gradient(_entry(self.buckets, bucket))
        cell = row * self.cells.shape[1] + first.astype(np.int32) + (x > edge)
        c = _entry(self.cells.reshape(-1, 4), cell)
        return (c[0] + c[2] * weight) + (c[1] + c[3] * weight) * x


def _entry(table: Array, index: Array) -> Array:
    # An unsigned index needs only one bound checked.
    return lax.dynamic_index_in_dim(table, index.astype(np.uint32), keepdims=False)


def surface(nodes: Array, vols: Array) -> Surface:
    """The surface for increasing log-returns `nodes` and `vols[time, node]`."""
    if len(nodes) == 1:
        nodes, vols = nodes + np.arange(2.0), jnp.repeat(vols, 2, axis=1)
    if len(vols) == 1:
        vols = jnp.repeat(vols, 2, axis=0)
    slopes = jnp.diff(vols) / jnp.diff(nodes)
    line = jnp.stack([vols[:, :-1] - slopes * nodes[:-1], slopes], axis=-1)
    cells = jnp.concatenate([line[:-1], jnp.diff(line, axis=0)], axis=-1)

    fixed = lax.stop_gradient(nodes)
    # As few buckets as will do, so that a warp's look-ups touch few cache lines.
    per_unit = jnp.minimum(1.001 / jnp.diff(fixed).min(), BUCKETS / (fixed[-1] - fixed[0]))
    passed = fixed[1:-1] <= (fixed[0] + np.arange(BUCKETS) / per_unit)[:, None]
    edges = jnp.min(jnp.where(passed, np.inf, fixed[1:-1]), axis=1, initial=1e30)
    return Surface(nodes[0], nodes[-1], per_unit, jnp.stack([passed.sum(axis=1), edges], axis=1), cells)
