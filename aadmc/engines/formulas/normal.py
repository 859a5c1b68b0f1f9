"""The normal distribution function, alone and under a weight that may overflow."""

import math

import jax.numpy as jnp
from jax import lax

from aadmc.core.polynomials import horner
from aadmc.core.types import Array

# Beyond this many deviations, the asymptotic series of the Mills ratio is exact to rounding.
_FAR = 25.0
_MILLS_SERIES = (1.0, -1.0, 3.0, -15.0, 105.0, -945.0, 10395.0, -135135.0)
PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)


def normal_cdf(z: Array) -> Array:
    return lax.erfc(-z * math.sqrt(0.5)) / 2


def weighted_cdf(z: Array, log_weight: Array, log_weighted_density: Array) -> Array:
    """exp(log_weight) * normal_cdf(z), where the weight may overflow while the probability underflows.

    `log_weighted_density` is log_weight - z**2 / 2, in a form that the caller has freed of cancellation.
    """
    far = z < -_FAR
    inverse = -1.0 / jnp.where(far, z, -_FAR)
    tail = PEAK_DENSITY * inverse * horner(inverse**2, _MILLS_SERIES)
    return jnp.exp(jnp.where(far, log_weighted_density, log_weight)) * jnp.where(far, tail, normal_cdf(z))
