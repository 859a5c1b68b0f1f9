"""Undiscounted Heston calls, puts and cash digitals, for any array of strikes at one maturity.

Each is Black's price at the same mean variance, plus a Fourier integral of the difference between the two
models. On the real line that integrand oscillates and may decay very slowly. So it is taken by the midpoint
rule along a hyperbola that bends up or down, where the oscillation turns into decay. All strikes share
the transform on the two hyperbolas, and each takes the one on which its integrand is tamer.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.types import Array
from aadmc.engines.formulas.black import NO_DEVIATION, black_digital, black_vanilla, log_moneyness
from aadmc.engines.formulas.heston_transform import HestonParameters, log_transform

_NODES = 128
# Halfway to pi/4, the angle at which a Gaussian stops decaying.
_ANGLES = np.array([[1.0], [-1.0]]) * math.pi / 8
# The logarithm of an integrand too small to matter, and of the rule's error relative to the integrand's peak.
_NEGLIGIBLE = -34.0
_RULE_ERROR = -23.0
# The hyperbola's parameter stops here, or the nodes would lie too far apart.
_LONGEST = 16.0


def heston_vanilla(sign: Array, forward: Array, strike: Array, maturity: Array, parameters: HestonParameters) -> Array:
    """The expected payoff of a call (`sign` +1) or put (-1). `sign` and `strike` may be arrays."""
    moneyness, deviation = log_moneyness(forward, strike), _control_deviation(maturity, parameters)
    correction = forward * _correction(moneyness, maturity, parameters, deviation, digital=False)
    price = black_vanilla(sign, forward, strike, moneyness, deviation) + correction
    return jnp.where(price < 0, 0.0, price)


def heston_digital(sign: Array, forward: Array, strike: Array, maturity: Array, parameters: HestonParameters) -> Array:
    """The chance of ending strictly above (`sign` +1) or below (-1) the strike."""
    moneyness, deviation = log_moneyness(forward, strike), _control_deviation(maturity, parameters)
    correction = sign * _correction(moneyness, maturity, parameters, deviation, digital=True)
    chance = black_digital(sign, moneyness, deviation) + correction
    return jnp.where(chance < 0, 0.0, jnp.where(chance > 1, 1.0, chance))


def _control_deviation(maturity: Array, parameters: HestonParameters) -> Array:
    """The root of the mean total variance. The price does not depend on the control, so this is held constant."""
    maturity, (v0, kappa, theta, _, _) = lax.stop_gradient((maturity, parameters))
    memory = ratio(-jnp.expm1(-kappa * maturity), kappa * maturity, 1.0)
    return root(maturity * (v0 * memory + theta * (1 - memory)))


def _hyperbolas(maturity: Array, parameters: HestonParameters, deviation: Array) -> tuple[Array, Array]:
    """Nodes and weights, in one row for each direction."""
    maturity, (v0, kappa, theta, xi, rho) = lax.stop_gradient((maturity, parameters))
    # The bend must resolve the Gaussian, and clear the poles where the spot's moments explode.
    scale = jnp.minimum(1 / deviation, jnp.hypot(0.5, ratio(1.0, xi * maturity, 1e18)))
    # The transform falls like a Gaussian at first, and like exp(-u / tail) in the end.
    tail = ratio(xi, (v0 + kappa * theta * maturity) * jnp.sqrt(jnp.maximum(1 - rho**2, 1e-4)))
    step = jnp.minimum(jnp.arcsinh((12 / deviation + 36 * tail) / scale), _LONGEST) / _NODES
    along = step * (np.arange(_NODES) + 0.5)
    sinh, cosh, cos, sin = jnp.sinh(along), jnp.cosh(along), np.cos(_ANGLES), 1j * np.sin(_ANGLES)
    return scale * (sinh * cos + cosh * sin), scale * step * (cosh * cos + sinh * sin)


def _correction(
    moneyness: Array, maturity: Array, parameters: HestonParameters, deviation: Array, digital: bool
) -> Array:
    """Heston's value less Black's: for a call over the forward, or for a digital call."""
    random = deviation > NO_DEVIATION
    deviation = jnp.where(random, deviation, 1.0)

    def along(hyperbola: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        u, weights = hyperbola
        heston, black = log_transform(u, maturity, parameters), -(deviation**2) * (u**2 + 0.25) / 2
        # The transforms' size moves into each strike's own factor, since either alone may overflow.
        size = lax.stop_gradient(jnp.maximum(heston.real, black.real))
        kernel = weights / (math.pi * (0.5 + 1j * u if digital else -(u**2 + 0.25)))
        return u, size, kernel * (jnp.exp(heston - size) - jnp.exp(black - size))

    # As a loop, so that XLA stores the nodes and sizes, which it would otherwise work out again for each use.
    u, size, shared = lax.map(along, _hyperbolas(maturity, parameters, deviation))
    exponents = size + (1j * u + (0.5 if digital else -0.5)) * moneyness[..., None, None]
    live, upward = _choose_nodes(lax.stop_gradient(size - u.imag * moneyness[..., None, None]))
    live, exponents = (jnp.where(upward[..., None], x[..., 0, :], x[..., 1, :]) for x in (live, exponents))
    # As a matrix product, so that XLA does not recompute the transform for each strike.
    sums = (jnp.where(live, jnp.exp(jnp.where(live, exponents, 0.0)), 0.0) @ shared.T).real
    return jnp.where(random, jnp.where(upward, sums[..., 0], sums[..., 1]), 0.0)


def _choose_nodes(log_sizes: Array) -> tuple[Array, Array]:
    """From `log_sizes[strike, direction, node]`: the nodes that count, and whether up is the better direction.

    A contour may level off wherever the integrand has died out, so any growth beyond that is dropped.
    """
    number = np.arange(_NODES, dtype=np.int32)
    live = number < jnp.where(log_sizes < _NEGLIGIBLE, number, _NODES).min(axis=-1, keepdims=True)
    # Growth along a contour costs digits, and whatever is left at its last node is cut off.
    errors = jnp.where(live, log_sizes + np.where(number < _NODES - 1, _RULE_ERROR, 0.0), -np.inf).max(axis=-1)
    return live, errors[..., 0] <= errors[..., 1]
