"""Lognormal spots."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.inputs import field
from aadmc.core.protocol import Factors, Grid, Move, Noise, PerStep
from aadmc.core.rules import LEVEL, RATE, VOL
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import accrual
from aadmc.models.model import Model


class _Coefficients(NamedTuple):
    drift: PyTree
    deviation: PyTree


class BlackScholes(Model):
    """dS/S = (rate - dividend_yield) dt + vol dW. A step of any length is exact.

    >>> BlackScholes(spot=100, vol=0.2, rate=0.05).vol
    0.2
    """

    spot: Array = field(LEVEL)
    vol: Array = field(VOL)
    rate: Array = field(RATE)
    dividend_yield: Array = field(RATE, default=0.0)

    def factors(self) -> Factors:
        return Factors(normals=1)

    def typical_vol(self, horizon: Array) -> Array:
        return self.vol

    def prepare(self, grid: Grid) -> _Coefficients:
        deviation = self.vol * grid.root_dt
        drift = accrual(self.rate, grid) - accrual(self.dividend_yield, grid) - deviation**2 / 2
        return _Coefficients(PerStep(drift), PerStep(deviation))

    def init(self, coefficients: _Coefficients) -> Array:
        return jnp.zeros(())

    def step(self, coefficients: _Coefficients, state: Array, noise: Noise) -> Move:
        drift, deviation = coefficients
        # The small terms meet first: added to the state one by one, float32 would round the drift away.
        return Move(state + (drift + deviation * noise.normals[0]), deviation**2)

    def observe(self, coefficients: _Coefficients, state: Array) -> Array:
        return state

    def headline(self, gradient: PyTree) -> dict[str, Array]:
        return {**super().headline(gradient), "vega": gradient.vol}
