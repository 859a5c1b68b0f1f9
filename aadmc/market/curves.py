"""Rates and yields: one number, or a curve."""

import jax.numpy as jnp

from aadmc.core.protocol import Grid
from aadmc.core.types import Array


def zero_rate(curve: Array, time: Array) -> Array:
    return curve


def log_discount(curve: Array, time: Array) -> Array:
    return -zero_rate(curve, time) * time


def discount(curve: Array, time: Array) -> Array:
    """The value today of one unit paid at `time`."""
    return jnp.exp(log_discount(curve, time))


def accrual(curve: Array, grid: Grid) -> Array:
    """The integral of the short rate over each step."""
    return curve * grid.dt
