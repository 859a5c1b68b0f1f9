"""Rates and yields: one number, or a curve."""

import jax
import jax.numpy as jnp

from aadmc.core.inputs import field
from aadmc.core.protocol import Grid
from aadmc.core.rules import RATE
from aadmc.core.types import Array, PyTree
from aadmc.market.pillars import Pillars, ramps


class ZeroCurve(Pillars):
    """Continuously compounded zero rates: linear between the pillars, and flat outside them.

    >>> round(float(zero_rate(ZeroCurve(times=[1, 3], rates=[0.02, 0.04]), 2.0)), 6)
    0.03
    """

    rates: Array = field(RATE.but(ndims=(1,)))

    def check(self) -> None:
        self.check_length("rates")


def zero_rate(curve: PyTree, time: Array) -> Array:
    """The zero rate of a `ZeroCurve`, or of a plain number. It also works along a path."""
    if not isinstance(curve, ZeroCurve):
        return curve
    if len(curve.times) == 1:
        return curve.rates[0]
    return curve.rates[0] + (ramps(curve.times, time) * jnp.diff(curve.rates)).sum(-1)


def log_discount(curve: PyTree, time: Array) -> Array:
    return -zero_rate(curve, time) * time


def discount(curve: PyTree, time: Array) -> Array:
    """The value today of one unit paid at `time`."""
    return jnp.exp(log_discount(curve, time))


def accrual(curve: PyTree, grid: Grid) -> Array:
    """The integral of the short rate over each step."""
    return -jnp.diff(log_discount(curve, grid.times)) if isinstance(curve, ZeroCurve) else curve * grid.dt


def parallel(gradient: PyTree) -> Array:
    """The derivative in a parallel shift, from the gradient in a number or in a curve's pillars."""
    return gradient.rates.sum() if isinstance(gradient, ZeroCurve) else gradient


def rates_in(curves: PyTree) -> list[Array]:
    """The rates in numbers, arrays and curves."""
    found = jax.tree.leaves(curves, is_leaf=lambda node: isinstance(node, ZeroCurve))
    return [each.rates if isinstance(each, ZeroCurve) else each for each in found]
