"""One step of the Heston model, whose derivatives have finite variance even where the variance touches 0.

    v' = (sqrt(y + t^2) + b w)^2 + k,    t = tilt b w,    y linear in v,    b close to xi sqrt(dt) / 2

w is a normal whose sign is sometimes flipped, so that its density is phi(w) (1 - t / sqrt(y + t^2)).
At tilt 0 nothing flips: the step is a squared normal, of second order, and differentiable path by path.
At tilt 1 it is the inverse Gaussian of Abi Jaber's iVi scheme, and the flip's derivative comes from its
likelihood. The tilt follows the dimension d = 4 kappa theta / xi^2, which is 2 at Feller's boundary.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from aadmc.core.protocol import Move, Noise, OftenZero, PerStep
from aadmc.core.types import Array

#: Below about this dimension, purely pathwise Greeks have unbounded variance.
PATHWISE_DIMENSION = 0.8


class StepCoefficients(NamedTuple):
    tilt: Array
    #: The variance: y = decay * start + y0, where start is v above a floor, with a dip just above that.
    decay: Array
    y0: Array
    floor: Array
    dip_slope: Array
    dip_shift: Array
    k: Array
    b: Array
    #: The log-return: its drift, its load on the variance's shock, and the variance of its own shock.
    drift: Array
    drift_slope: Array
    load: Array
    own: Array
    own_start: Array
    own_end: Array
    #: The integral of the variance over the step is integral + half * (v + v').
    integral: Array
    half: Array


def dimension(kappa: Array, theta: Array, xi: Array) -> Array:
    return (4 * kappa * theta + 1e-30) / (xi**2 + 1e-30)


def is_tilted(v0: Array, d: Array, xi: Array, dt: Array) -> Array:
    # An untilted step has a floor if d < 1.5, and a path that starts on it loses a tenth of its d/dv0.
    return (d < PATHWISE_DIMENSION) | ((d < 1.5) & (v0 < xi**2 * dt / 8))


def _tanh_defect(a: Array) -> Array:
    """(a - tanh a) / a^3, accurate at 0."""
    safe = jnp.where(a < 0.1, 1.0, a)
    series = 1 / 3 - a**2 * (2 / 15 - a**2 * (17 / 315 - a**2 * 62 / 2835))
    return jnp.where(a < 0.1, series, (safe - jnp.tanh(safe)) / safe**3)


def prepare(dt: Array, carry: Array, v0: Array, kappa: Array, theta: Array, xi: Array, rho: Array) -> StepCoefficients:
    """The coefficients for steps of lengths `dt`, over which rate less yield sums to `carry`."""
    dt = jnp.maximum(dt, 1e-20)
    residual = dt**2 / 4 * _tanh_defect(kappa * dt / 2)
    half = dt / 2 * (1 - kappa**2 * residual)  # tanh(kappa dt / 2) / kappa
    span = 2 * half / (1 + kappa * half)  # (1 - decay) / kappa
    decay, inflow, integral = 1 - kappa * span, kappa * theta * span, theta * dt * kappa**2 * residual
    mean_integral = integral + half * inflow  # Plus span * v.

    # Every tilt converges to the same model, so it is held constant under differentiation.
    d = dimension(kappa, theta, xi)
    tilt = lax.stop_gradient(jnp.where(is_tilted(v0, d, xi, dt.max()), 1 - d / 2, 0.0))
    # The integral moves by weight * (v' - its mean). Leaning on v' cancels a tilt's skew at long maturities.
    weight, square_mean = half * (1 + tilt**2), (1 - tilt) ** 2
    unit = jnp.sqrt(span) / 2 * (1 + kappa * half) / (1 + kappa * weight)
    b = xi * unit
    y0 = jnp.maximum((inflow - (square_mean * b) ** 2) / 2, -decay * b**2 / 5 - 1e-30)
    k = inflow - y0 - square_mean * b**2
    y0 += 1e-13

    # Untilted and with d < 1.25, y needs a floor. A dip just above it gives back, on average, the variance
    # that the floor adds. Its depth is fitted to the step's stationary law near 0.
    shortfall = jnp.where(tilt > 0, 0.0, jnp.maximum(1.25 * xi**2 - 4 * kappa * theta, 0.0) / (xi**2 + 1e-12))
    dip = shortfall**1.5 * (0.756 + 4.96 * shortfall**2)

    load = unit * (rho * (1 + kappa * weight) - xi * weight / 2)
    own = (1 - rho) * (1 + rho) + (rho * kappa - xi / 2) ** 2 * residual + 1e-7

    # The step is affine, so the drift that makes the spot a martingale is linear in y.
    total = load + own * weight * b / 2
    s = jnp.minimum(total * b, 0.12)
    root = jnp.sqrt((1 - 2 * s * (1 + tilt) ** 2) * (1 - 2 * s * square_mean))
    per_y = 4 * total**2 / (1 - 2 * s * (1 + tilt**2) + root)
    convexity = per_y * y0 - jnp.log1p(-2 * s * square_mean) / 2 - s * square_mean
    by_step = {
        "decay": decay,
        "y0": y0,
        "floor": jnp.where(tilt > 0, -y0 / 2, b**2 / 4 - y0),
        "dip_shift": dip * (y0 / 4 - b**2),
        "k": k,
        "b": b,
        "drift": carry - own * mean_integral / 2 - convexity - load * b * square_mean,
        "drift_slope": -own * span / 2 - per_y * decay,
        "load": load,
        "own": own * (mean_integral - weight * inflow),
        "own_start": own * (span - weight * decay),
        "own_end": own * weight,
        "integral": integral,
        "half": half,
    }
    tables = {name: PerStep(table) for name, table in by_step.items()}
    return StepCoefficients(tilt=OftenZero(tilt), dip_slope=1 + dip / 4, **tables)


def step(c: StepCoefficients, v: Array, noise: Noise) -> tuple[Array, Move]:
    """The new variance, and the move, with the change in log-spot as its state.

    The variance may dip a little below 0.
    """
    z, tilt = noise.normals[0], lax.stop_gradient(c.tilt)
    start = jnp.maximum(jnp.minimum(v, c.dip_slope * v + c.dip_shift), c.floor)
    y = c.decay * start + c.y0
    t = tilt * c.b * z
    root = jnp.sqrt(y + t * t)
    w = jnp.where((tilt > 0) & (noise.uniforms[0] * root <= t), -z, z)
    shock = w * (2 * root + (1 + tilt * tilt) * c.b * w)
    end = y + (c.k + c.b * shock)
    own = jnp.sqrt(jnp.maximum(c.own + c.own_start * start + c.own_end * end, 1e-20))
    change = c.drift + c.drift_slope * start + c.load * shock + own * noise.normals[1]
    integral = jnp.maximum(c.integral + c.half * (start + end), 0.0)
    move = Move(change, integral, jnp.log1p(-tilt * c.b * w / root), (noise.normals[1], own))
    return end + c.decay * (v - start), move
