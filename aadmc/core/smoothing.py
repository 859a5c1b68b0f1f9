"""The smoothed indicator that gives a jump in a payoff a usable derivative."""

import jax.numpy as jnp

from aadmc.core.types import Array

# At this reach the kernel's fourth moment equals that of the fourth-order Gaussian kernel.
_REACH = 143.0**0.25
WIDTH_EXPONENT = -1 / 8


def smoothing_width(deviation: Array, paths: Array) -> Array:
    """The half-width for a quantity that moves by `deviation` between observations.

    The bias is of order width**4, so it falls with the standard error and stays well under it.
    """
    return _REACH * deviation * paths**WIDTH_EXPONENT


def smooth_step(distance: Array, width: Array) -> Array:
    """1 where `distance` is above `width`, 0 where it is below `-width`, and smooth between.

    This integrates the fourth-order triweight kernel, 315/512 (3 - 11 u^2) (1 - u^2)^3. It is
    exactly flat outside the band, which lets a path there stop early and skip its reverse sweep.
    A zero width gives the hard indicator of `distance > 0`.
    """
    inside = abs(distance) < width
    u = jnp.where(inside, distance, jnp.where(distance > 0, 1.0, -1.0)) / jnp.where(inside, width, 1.0)
    # Written from the nearer end, so that the tail is exact and has no cancellation.
    near = jnp.where(u > 0, u, -u)
    polynomial = 256.0 + near * (79.0 + near * (-1220.0 + near * (-2230.0 + near * (-1540.0 - 385.0 * near))))
    tail = (1.0 - near) ** 4 * polynomial / 512.0
    return jnp.where(u > 0, 1.0 - tail, tail)
