"""The choice between exercising and waiting, placed between the nodes.

A plain maximum snaps the exercise boundary to a node, and Greeks then swing as the steps change.
"""

import jax.numpy as jnp

from aadmc.core.guarded import ratio
from aadmc.core.types import Array

#: A difference below this share of what exercise receives is rounding.
ROUNDING = 1e-14
# Its square is still a float64.
_NARROWEST = 1e-150


def _larger(first: Array, second: Array) -> Array:
    """The maximum, with a cheaper derivative than JAX's."""
    return jnp.where(first < second, second, first)


def _smaller(first: Array, second: Array) -> Array:
    return jnp.where(first > second, second, first)


def gain_and_cost(
    waiting: Array, node: Array, received: Array, paid: Array, next_received: Array, next_paid: Array
) -> tuple[Array, Array]:
    """What exercise gains over waiting, and what it gains over exercise one step later."""
    return received - paid * node - waiting, received * (1 - ROUNDING) - next_received - (paid - next_paid) * node


def premium(gain: Array, cost: Array, taper: Array) -> Array:
    """What the right to exercise throughout one step adds to a node.

    Near an American's boundary the time value is a parabola, which reaches `cost` one move away. Within that
    move, this is the premium under which a step keeps the parabola exactly. Elsewhere it is max(gain, 0).
    """
    width = _larger(taper * cost, _NARROWEST)
    ahead = width - gain
    inside = _smaller(_larger(ahead, width / 2), 2 * width)
    smooth = (inside + 2 * width + _larger(width / 2 - ahead, 0.0)) - 2 * jnp.sqrt(2 * width * inside)
    # No true gain passes the cost. The cap leaves alone the dips that `best_of` puts beside a kink.
    return _smaller(smooth, 2 * _larger(cost, 0.0))


def best_of(waiting: Array, payoff: Array, size: Array, share: Array) -> Array:
    """The larger of two smooth values on one date, along a row of nodes.

    The tree sums over nodes where it should integrate across the kink. The two nodes beside the kink take the
    Euler-Maclaurin terms that make up the difference, so that where it falls between them no longer matters.
    `size` is the scale of the values, and `share` is how much of that correction to make.
    """
    gain = payoff - waiting - ROUNDING * size
    exercised, rise = gain > 0, jnp.diff(gain)
    crosses = exercised[1:] != exercised[:-1]
    # From here each cell is seen from its exercised end.
    first = exercised[:-1]
    fall = jnp.abs(rise)
    bend = jnp.pad((rise[2:] - rise[:-2]) / 2, 1) if len(rise) > 2 else jnp.zeros_like(rise)
    bend = jnp.clip(bend, -fall, fall)
    per_fall = ratio(1.0, jnp.where(crosses, fall, 0.0) / size) / size
    along = jnp.where(first, gain[:-1], gain[1:]) * per_fall
    along -= along * (1 - along) * bend * per_fall / 2
    slope = fall + (0.5 - along) * bend
    second, third = along * (along - 1) + 1 / 6, along * (along - 0.5) * (along - 1)
    total = slope * second / 2 + bend * third / 6
    near = total * (1 - along) + slope * third / 3
    left = jnp.where(crosses, jnp.where(first, near, total - near), 0.0)
    right = jnp.where(crosses, total, 0.0) - left
    return jnp.where(exercised, payoff, waiting) + share * (jnp.pad(left, (0, 1)) + jnp.pad(right, (1, 0)))
