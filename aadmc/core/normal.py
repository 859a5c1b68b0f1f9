"""The standard normal distribution, accurate in both tails and cheap to differentiate."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from aadmc.core.polynomials import fit, horner
from aadmc.core.types import Array

_ROOT_2PI = math.sqrt(2 * math.pi)
# erfinv(x) / x is one polynomial in w = -log(1 - x^2) up to the first, and another in its root up to the second.
_CENTRE_END, _TAIL_END = 6.25, 6.1


def _scaled(x: Array) -> Array:
    return jnp.abs(x) * math.sqrt(0.5)


def density(x: Array) -> Array:
    return jnp.exp(-jnp.square(_scaled(x))) * (1 / _ROOT_2PI)


def tails(x: Array) -> tuple[Array, Array]:
    """The probabilities below and above `x`."""
    smaller = 0.5 * lax.erfc(_scaled(x))
    return jnp.where(x >= 0, 1.0 - smaller, smaller), jnp.where(x >= 0, smaller, 1.0 - smaller)


@jax.custom_jvp
def quantile(below: Array, above: Array) -> Array:
    """The inverse of `tails`, out to 8.3."""
    w = -jnp.log(jnp.maximum(4.0 * below * above, math.exp(-(_TAIL_END**2))))
    return (below - above) * math.sqrt(2) * erfinv_ratio(w, jnp.where, lambda w: jnp.sqrt(jnp.abs(w)))


@quantile.defjvp
def _quantile_slope(probabilities: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x = quantile(*probabilities)
    return x, jnp.where(x < 0, tangents[0], -tangents[1]) * (_ROOT_2PI * jnp.exp(0.5 * x * x))


def erfinv_ratio(w: Any, select: Callable[..., Any], sqrt: Callable[[Any], Any]) -> Any:
    """erfinv(x) / x for w = -log(1 - x^2), on arrays or on any other kind of number."""
    (centre, inner), (tail, outer) = _fits(w.dtype)
    return select(w < _CENTRE_END, horner(w - centre, inner), horner(sqrt(w) - tail, outer))


@functools.cache
def _fits(dtype: np.dtype) -> list[tuple[float, list[float]]]:
    def ratio(w: Array) -> Array:
        x = np.sqrt(-np.expm1(-w))
        return np.where(w < 1, special.erfinv(x), special.erfcinv(np.exp(-w) / (1 + x))) / x

    pieces = (ratio, 0.0, _CENTRE_END), (lambda root: ratio(root * root), _CENTRE_END**0.5, _TAIL_END)
    return [((low + high) / 2, fit(function, low, high, dtype, (low + high) / 2)) for function, low, high in pieces]
