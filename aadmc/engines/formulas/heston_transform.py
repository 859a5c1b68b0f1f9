"""The characteristic function of Heston's log-return, in a form that holds down to xi = kappa = 0."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from aadmc.core.polynomials import horner
from aadmc.core.types import Array

# Below this size the closed forms cancel, and seven terms of a series are exact to rounding.
_SMALL = 0.01
_TERMS = 7
_LOG1P_OVER_X = [(-1.0) ** n / (n + 1) for n in range(_TERMS + 1)]


class HestonParameters(NamedTuple):
    """dv = kappa (theta - v) dt + xi sqrt(v) dW from v0, where W has correlation rho with the spot."""

    v0: Array
    kappa: Array
    theta: Array
    xi: Array
    rho: Array


def log_transform(u: Array, maturity: Array, parameters: HestonParameters) -> Array:
    """log E[(S / forward) ** (1/2 + iu)] at maturity, for complex `u` off the imaginary axis."""
    v0, kappa, theta, xi, rho = parameters
    quadratic, noise = u**2 + 0.25, xi * maturity
    real_pull = kappa * maturity - rho * noise / 2
    pull, curvature = real_pull - 1j * rho * noise * u, noise**2 * quadratic
    # pull**2 + curvature, multiplied out because their leading terms cancel as rho nears +-1.
    discriminant = real_pull * (2 * pull - real_pull) + noise**2 * ((1 - rho) * (1 + rho) * u**2 + 0.25)

    small = jnp.abs(pull) ** 2 + jnp.abs(curvature) < _SMALL**2
    tiny = jnp.where(small, pull, 0.0), jnp.where(small, curvature, 0.0)
    # Seldom is any node small, and the series costs as much as all the rest.
    series = lax.cond(small.any(), _riccati_series, lambda *unused: unused, *tiny)
    closed = _riccati(*(jnp.where(small, 1.0, each) for each in (pull, curvature, discriminant)))
    end, mean = (jnp.where(small, *pair) for pair in zip(series, closed, strict=True))
    return -quadratic * maturity / 2 * (v0 * end + kappa * theta * maturity * mean)


def _riccati(pull: Array, curvature: Array, discriminant: Array) -> tuple[Array, Array]:
    """f(1) and the mean of f over [0, 1], where f' = 1 - pull f - curvature f**2 / 4 and f(0) = 0."""
    speed = jnp.sqrt(discriminant)
    relaxed, limit = (1 - jnp.exp(-speed)) / speed, 2 / (pull + speed)
    excess = -curvature * limit * relaxed / 4
    return relaxed / (1 + excess), limit * (1 - relaxed * _log1p_over(excess))


def _riccati_series(pull: Array, curvature: Array) -> tuple[Array, Array]:
    """The same by Taylor series, which needs no square root and so has derivatives at 0."""
    terms: list[Array] = [0.0, 1.0]
    for n in range(1, _TERMS - 1):
        square = sum(terms[k] * terms[n - k] for k in range(1, n))
        terms.append((pull * terms[n] + curvature * (square / 4)) * (-1 / (n + 1)))
    return sum(terms), sum(term * (1 / (n + 1)) for n, term in enumerate(terms))


def _log1p_over(x: Array) -> Array:
    small = jnp.abs(x) < _SMALL
    large = jnp.where(small, 1.0, x)
    return jnp.where(small, horner(x, _LOG1P_OVER_X), jnp.log(1 + large) / large)
