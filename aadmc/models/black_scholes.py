"""Lognormal spots."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.batch import batch_shape, batchable, check_single
from aadmc.core.gaussian import Gaussian
from aadmc.core.guarded import root
from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Grid, Move, Noise, PerStep
from aadmc.core.rules import VOL
from aadmc.core.types import Array
from aadmc.market.correlation import CORRELATION, common_factor
from aadmc.market.curves import log_discount
from aadmc.market.pillars import Pillars
from aadmc.market.vols import VolCurve, implied_vol, step_deviation, total_variance
from aadmc.models.equity import CURVE, CURVES, SPOTS, Coefficients, Correlated, Spots


class _Step(NamedTuple):
    drift: Any
    deviation: Any
    mixing: Array = None
    variance: Any = None
    #: For several assets: the weights of the normal that they have in common, and its part of each deviation.
    common: tuple[Array, Any] | None = None


class BlackScholes(Correlated):
    """dS/S = (rate - dividend_yield) dt + vol dW. A step of any length is exact.

    A list of spots gives several assets, which need a `correlation`. Then `vol` and `dividend_yield` are
    one for all, or a list. A rate or yield may be a `ZeroCurve`, and a vol may be a `VolCurve`.
    With no `correlation`, arrays are a batch of one-asset markets, which `Binomial` and `Analytic` accept.

    >>> BlackScholes(spot=[100, 50], vol=[0.2, 0.3], rate=0.05, correlation=0.5).vol
    array([0.2, 0.3])
    """

    spot: Array = field(batchable(SPOTS))
    vol: Any = field(batchable(VOL.but(ndims=(0, 1), alternatives=(VolCurve,))))
    rate: Any = field(batchable(CURVE))
    dividend_yield: Any = field(batchable(CURVES), default=0.0)
    correlation: Array = field(CORRELATION, default=None)

    @property
    def has_assets(self) -> bool:
        """Whether something marks its arrays as entries for assets, rather than a batch."""
        amounts = np.ndim(self.dividends.amounts) if self.dividends is not None else 1
        listed = any(isinstance(each, tuple) for each in (self.vol, self.dividend_yield))
        return self.correlation is not None or listed or amounts > 1

    def check(self) -> None:
        if self.has_assets or not batch_shape(self):
            self.check_assets()

    def check_assets(self) -> None:
        check_single(self)
        super().check()
        self.check_each_asset("vol")

    def typical_vol(self, horizon: Array) -> Array:
        return self.each_asset(self.vol, lambda vol: implied_vol(vol, horizon))

    def tail_variance(self, horizon: float) -> float:
        if isinstance(self.vol, float):
            return self.vol**2 * horizon
        vols = [implied_vol(vol, horizon) for vol in _listed(self.vol)]
        return np.max(vols) ** 2 * horizon

    def steps_per_year(self, maturity: Array, paths: Array, continuous: bool) -> Array | None:
        # A bridge is exact only while drift and variance keep their ratio.
        if continuous and any(
            isinstance(each, Pillars) for each in _listed((self.vol, self.rate, self.dividend_yield))
        ):
            return paths**0.25 * (1 + 1 / (maturity + 0.01))
        return None

    def events(self) -> tuple[Event, ...]:
        # A step has the given correlation only while the vols keep their ratio, so steps end on every pillar.
        vols = self.vol if isinstance(self.vol, tuple) and len(self.vol) > 1 else ()
        return (*super().events(), *(Event(vol.times, _stay) for vol in vols if isinstance(vol, VolCurve)))

    def has_free_normal(self) -> bool:
        # Neither a cash dividend nor vols that change their ratio would leave it free.
        return not self.events()

    def is_lognormal(self) -> bool:
        return self.dividends is None and np.size(self.spot) == 1

    def log_return(self, time: Array) -> Gaussian:
        def of_the_asset(value: Any, function: Any) -> Array:
            return self.each_asset(value, lambda each: function(each, time)).reshape(jnp.shape(time))

        variance = of_the_asset(self.vol, total_variance)
        carry = of_the_asset(self.dividend_yield, log_discount) - log_discount(self.rate, time)
        return Gaussian(carry - variance / 2, root(variance))

    def prepare(self, grid: Grid) -> Coefficients:
        deviation = self.each_asset(self.vol, lambda vol: step_deviation(vol, grid))
        drift, variance, mixing = self.carry(grid) - deviation**2 / 2, deviation**2, self.mixing()
        if mixing is None:
            return self.with_dividends(_Step(PerStep(drift), PerStep(deviation)))
        weights, loading = common_factor(mixing)
        step = _Step(PerStep(drift), PerStep(deviation), mixing, None, (weights, PerStep(loading * deviation)))
        if len(deviation) == 1:
            # The same at every step, the deviations can join the matrix, which leaves a path less to carry.
            step = step._replace(deviation=None, mixing=deviation.T * mixing, variance=PerStep(variance))
        return self.with_dividends(step)

    def step(self, coefficients: Coefficients, state: Spots, noise: Noise) -> Move:
        drift, deviation, mixing, variance, common = coefficients.own
        free = (noise.normals[0], deviation) if common is None else ((common[0] * noise.normals).sum(), common[1])
        shocks = self.shocks(mixing, noise)
        if deviation is not None:
            shocks, variance = deviation * shocks, deviation**2
        # The small terms meet first: added to the state one by one, float32 would round the drift away.
        return Move(Spots(state.log_return + (drift + shocks)), variance, free=free)

    def headline(self, gradient: Any) -> dict[str, Array]:
        vegas = [each.vols.sum() if isinstance(each, VolCurve) else each for each in _listed(gradient.vol)]
        return super().headline(gradient) | {"vega": jnp.stack(vegas) if isinstance(self.vol, tuple) else vegas[0]}


def _stay(coefficients: Coefficients, state: Spots, index: Array) -> Spots:
    """With no handler at all, a pillar's step would stretch with the maturity, and bias that derivative."""
    return state


def _listed(fields: Any) -> list[Any]:
    return jax.tree.leaves(fields, is_leaf=lambda node: isinstance(node, Pillars))
