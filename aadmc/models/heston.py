"""Stochastic variance."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.protocol import Factors, Grid, Move, Noise
from aadmc.core.rules import LEVEL, Number
from aadmc.core.types import Array, is_traced
from aadmc.models import heston_step
from aadmc.models.equity import CURVE, Coefficients, Equity

_VARIANCE = Number(low=0.0, high=25.0, typical=1e-3, hint="it is a variance: write a vol of 20% as 0.04")


class _State(NamedTuple):
    log_return: Array
    variance: Array


class Heston(Equity):
    """dS/S = (rate - dividend_yield) dt + sqrt(v) dW and dv = kappa (theta - v) dt + xi sqrt(v) dZ.

    W and Z have correlation `rho`. The Feller condition may fail. A result's `vega` is the derivative in
    a parallel shift of sqrt(v0) and sqrt(theta), and its `rho` is, as ever, that in the rate.

    >>> Heston(spot=100, rate=0.05, v0=0.04, kappa=1.5, theta=0.04, xi=0.5, rho=-0.7).xi
    0.5
    """

    spot: Array = field(LEVEL)
    rate: Any = field(CURVE)
    v0: Array = field(_VARIANCE)
    kappa: Array = field(Number(low=0.0, high=1000.0))
    theta: Array = field(_VARIANCE)
    xi: Array = field(Number(low=0.0, high=20.0, typical=0.1, hint="write 50% as 0.5"))
    rho: Array = field(Number(low=-1.0, high=1.0))
    dividend_yield: Any = field(CURVE, default=0.0)

    has_likelihood = True
    sobol_gain = 12.0

    def factors(self) -> Factors:
        return Factors(normals=2, uniforms=1)

    def hidden(self, state: _State) -> Array:
        return jnp.sqrt(jnp.maximum(state.variance, 0.0) + 1e-4)[None]

    def has_free_normal(self) -> bool:
        return self.dividends is None

    def _mean_variance(self, horizon: Array) -> Array:
        return self.theta + (self.v0 - self.theta) / (1 + self.kappa * horizon / 2)

    def typical_vol(self, horizon: Array) -> Array:
        # The density has a peak, about sqrt(peak) / xi wide in log-spot, that bears less smoothing than the rest.
        mean = self._mean_variance(horizon)
        peak = (self.v0 + self.kappa * self.theta * horizon) ** 2 * (1.02 - self.rho**2)
        return (mean * peak / (peak + 1.5 * self.xi**2 * horizon * mean + 1e-60) + 1e-60) ** 0.5

    def tail_variance(self, horizon: float) -> float:
        # Once the spot's moment of order 1.5 explodes, no number of paths gives an honest error bar.
        pull = self.kappa - 1.5 * self.rho * self.xi
        square = pull**2 - 0.75 * self.xi**2
        gap = math.sqrt(abs(square)) + 1e-12
        if square < 0:
            explosion = 2 * math.atan2(gap, -pull) / gap
        else:
            explosion = 2 * math.atanh(gap / -pull) / gap if gap < -pull else math.inf
        return math.inf if explosion < horizon else self._mean_variance(horizon) * horizon

    def has_exact_steps(self, continuous: bool) -> bool:
        return False

    def steps_per_year(self, maturity: Array, paths: Array, continuous: bool) -> Array:
        """Fitted so that the bias of the price and of each Greek is about half a standard error or less."""
        xp = jnp if is_traced(self, maturity, paths) else np
        dimension = heston_step.dimension(self.kappa, self.theta, self.xi)
        mean = self._mean_variance(maturity) + 1e-4
        wildness = self.xi**2 * maturity / mean
        steps = (0.3 + 0.25 * self.kappa * maturity + 0.1 * wildness**0.5) * paths**0.25
        tilted = (1 - xp.minimum(dimension, 2) / 2) ** 2 * (0.2 + 0.8 * self.rho**2) * paths**0.5
        # A variance that must first climb from near 0 shows more of the step's error.
        tilted *= xp.minimum(xp.maximum(self.theta / mean, 1), 9) ** 0.5
        floored = 2 * xp.maximum(1.3 - dimension, 0) * paths ** (1 / 3)
        is_tilted = heston_step.is_tilted(self.v0, dimension, self.xi, maturity / (steps + floored))
        steps += xp.where(dimension < heston_step.PATHWISE_DIMENSION, tilted, xp.maximum(floored, is_tilted * tilted))
        return (steps + continuous * 0.1 * xp.minimum(wildness, 40) * paths**0.5) / (maturity + 1e-9)

    def prepare(self, grid: Grid) -> Coefficients:
        step = heston_step.prepare(grid.dt, self.carry(grid), self.v0, self.kappa, self.theta, self.xi, self.rho)
        return self.with_dividends((self.v0, step))

    def init(self, coefficients: Coefficients) -> _State:
        return _State(jnp.zeros(()), coefficients.own[0])

    def step(self, coefficients: Coefficients, state: _State, noise: Noise) -> Move:
        variance, move = heston_step.step(coefficients.own[1], state.variance, noise)
        return move._replace(state=_State(state.log_return + move.state, variance))

    def headline(self, gradient: Any) -> dict[str, Array]:
        vega = 2 * (jnp.sqrt(self.v0) * gradient.v0 + jnp.sqrt(self.theta) * gradient.theta)
        return super().headline(gradient) | {"vega": vega}
