"""Values between the nodes of a level."""

import jax.numpy as jnp
from jax import lax

from aadmc.core.types import Array

_LARGEST_EXPONENT = 100.0


def interpolate(values: Array, logs: Array, gap: Array) -> Array:
    """The values at exp(logs), where the middle node is 1 and logarithms of nodes are `gap` apart.

    It is cubic in the node itself, so forwards carry over exactly. Outside the nodes it is linear, and not negative.
    """
    middle = len(values) // 2
    position = lax.stop_gradient(logs / gap) + middle
    first = jnp.clip(jnp.floor(position) - 1, 0, len(values) - 4)
    below, above = position < 0, position > len(values) - 1
    # In units of the first gap, from the first of four nodes.
    unit = jnp.expm1(gap)
    x = jnp.expm1(jnp.minimum(logs - (first - middle) * gap, _LARGEST_EXPONENT)) / unit
    nodes: list[Array] = [0.0, 1.0, 2 + unit, 3 + unit * (3 + unit)]

    around = [values[first.astype(int) + at] for at in range(4)]
    slopes = [(around[at + 1] - around[at]) / (nodes[at + 1] - nodes[at]) for at in range(3)]
    bends = [(slopes[at + 1] - slopes[at]) / (nodes[at + 2] - nodes[at]) for at in range(2)]
    inside = jnp.where(below | above, 0.0, x)
    curved = (inside - 1) * (bends[0] + (inside - nodes[2]) * (bends[1] - bends[0]) / nodes[3])
    beyond = jnp.where(above, around[3] + (x - nodes[3]) * slopes[2], around[0] + x * slopes[0])
    return jnp.where(below | above, jnp.maximum(beyond, 0.0), around[0] + inside * (slopes[0] + curved))
