"""Functions whose value and derivative stay finite at zero volatility and zero time."""

import jax.numpy as jnp

from aadmc.core.types import Array


def root(x: Array) -> Array:
    """The square root, with value and slope 0 where x <= 0."""
    positive = x > 0
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, x, 1.0)), 0.0)


def ratio(numerator: Array, denominator: Array, otherwise: Array = 0.0) -> Array:
    """numerator / denominator, or `otherwise` where the denominator is next to 0 or below."""
    # The derivative squares the denominator, and that must not underflow in float32.
    usable = denominator > 1e-18
    return jnp.where(usable, numerator / jnp.where(usable, denominator, 1.0), otherwise)
