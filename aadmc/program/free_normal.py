"""Gathers a model's free normals between a product's dates into one, for the product to condition on."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.gaussian import Gaussian
from aadmc.core.guarded import ratio, root
from aadmc.core.types import Array


class Latest(NamedTuple):
    """The last step's own, which is all there is where every step ends on a date."""

    normal: Array
    deviation: Array

    def after(self, normal: Array, deviation: Array, resumes: Array) -> "Latest":
        return Latest(normal, deviation)

    def joined(self) -> tuple[Array, Array]:
        return self


class Gathered(NamedTuple):
    """The shocks since the last date, summed over the assets too, and each asset's variance."""

    shock: Array
    variance: Array

    def after(self, normal: Array, deviation: Array, resumes: Array) -> "Gathered":
        shock, variance = (jnp.where(resumes, each, 0.0) for each in self)
        return Gathered(shock + deviation.sum() * normal, variance + deviation**2)

    def joined(self) -> tuple[Array, Array]:
        deviation = root(self.variance)
        return ratio(self.shock, deviation.sum()), deviation


def law_of(free: Latest | Gathered, log_return: Array, least: Array) -> Gaussian:
    """The log-return given all else. Where other normals move it too, a deviation under `least` is widened to that."""
    normal, deviation = free.joined()
    # Near a correlation of 1 a jump would be back. One asset in one exact step has no other normal, and needs no bias.
    is_whole_move = isinstance(free, Latest) and jnp.size(deviation) == 1
    widened = deviation if is_whole_move else jnp.where((deviation > 1e-9) & (deviation < least), least, deviation)
    return Gaussian(log_return - deviation * normal, widened, normal, deviation * normal)
