"""What the built-in models share: carry, cash dividends, and fields that hold one entry for each asset."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Factors, Grid, Noise
from aadmc.core.rules import LEVEL, RATE, Number, refuse
from aadmc.core.types import Array, PyTree
from aadmc.market.correlation import by_pair, check_correlation, mixing_matrix, with_room
from aadmc.market.curves import ZeroCurve, accrual
from aadmc.market.dividends import CashDividends
from aadmc.models.model import Model

MAX_ASSETS = 200
SPOTS = LEVEL.but(ndims=(0, 1), most=MAX_ASSETS)
CURVE = RATE.but(alternatives=(ZeroCurve,))
CURVES = CURVE.but(ndims=(0, 1))


class Coefficients(NamedTuple):
    own: PyTree
    #: Each cash dividend as a share of today's spot, or None.
    dividends: Array


class Equity(Model):
    """A model whose state has a `log_return` field, and whose coefficients are `Coefficients`."""

    dividends: CashDividends | None = field(
        Number(ndims=(), optional=True, alternatives=(CashDividends,)), default=None, kw_only=True
    )

    if TYPE_CHECKING:

        @property
        def dividend_yield(self) -> Array: ...

    def check(self) -> None:
        self.check_each_asset("dividend_yield")
        if self.dividends is not None and len(self.dividends.times):
            amounts = self.dividends.amounts
            if amounts.shape[1:] != np.shape(self.spot):
                fix = "it must have a column for each asset" if np.ndim(self.spot) else "it must be a list of numbers"
                raise refuse("CashDividends amounts", amounts, fix)

    def check_each_asset(self, name: str) -> None:
        value = getattr(self, name)
        if (isinstance(value, tuple) or np.ndim(value) > 0) and (len(value),) != np.shape(self.spot):
            fix = f"it must be one for all assets, or have an entry for each spot ({np.size(self.spot)} given)"
            raise refuse(f"{type(self).__name__} {name}", value, fix if np.ndim(self.spot) else "spot is one number")

    def each_asset(self, value: PyTree, function: Callable[[PyTree], Array]) -> Array:
        """`function` of each asset's number or curve, with the assets as last axis if there are several."""
        if not np.ndim(self.spot):
            return function(value)
        if isinstance(value, tuple):
            return jnp.stack(jnp.broadcast_arrays(*map(function, value)), axis=-1)
        if getattr(value, "ndim", 0):
            return jax.vmap(function, out_axes=-1)(value)
        return jnp.repeat(jnp.asarray(function(value))[..., None], len(self.spot), axis=-1)

    def carry(self, grid: Grid) -> Array:
        """The integral of rate less yield over each step, for each asset."""
        return self.each_asset(self.dividend_yield, lambda curve: accrual(self.rate, grid) - accrual(curve, grid))

    def with_dividends(self, own: PyTree) -> Coefficients:
        if self.dividends is None:
            return Coefficients(own, None)
        amounts = self.dividends.amounts.values
        return Coefficients(own, amounts.reshape(len(amounts), *[-1] * np.ndim(self.spot)) / self.spot)

    def events(self) -> tuple[Event, ...]:
        return () if self.dividends is None else (Event(self.dividends.times, _go_ex_dividend),)

    def displaced(self, state: Any, log_return: Array) -> Any:
        return state._replace(log_return=log_return.reshape(np.shape(self.spot)))

    def observe(self, coefficients: Coefficients, state: Any) -> Array:
        return state.log_return


def _go_ex_dividend(coefficients: Coefficients, state: Any, index: Array) -> Any:
    left = 1.0 - coefficients.dividends[index] * jnp.exp(-state.log_return)
    return state._replace(log_return=jnp.maximum(state.log_return + jnp.log(jnp.maximum(left, 1e-12)), -30.0))


class Spots(NamedTuple):
    log_return: Array


class Correlated(Equity):
    """One asset, or several whose Brownian motions have a `correlation`."""

    if TYPE_CHECKING:

        @property
        def correlation(self) -> Array: ...

    def check(self) -> None:
        super().check()
        check_correlation(f"{type(self).__name__} correlation", self.correlation, np.size(self.spot))

    def bump_centres(self, size: float) -> dict[str, Array]:
        centre = with_room(self.correlation, len(self.spot), size) if np.size(self.spot) > 1 else None
        return {} if centre is None else {"correlation": centre}

    def factors(self) -> Factors:
        return Factors(normals=math.prod(np.shape(self.spot)))

    def mixing(self) -> Array | None:
        return mixing_matrix(self.correlation, len(self.spot)) if np.size(self.spot) > 1 else None

    def shocks(self, mixing: Array | None, noise: Noise) -> Array:
        """One standard normal for each asset, correlated."""
        if mixing is None:
            return noise.normals.reshape(np.shape(self.spot))
        return (jnp.tril(mixing) * noise.normals).sum(-1)

    def init(self, coefficients: Coefficients) -> Spots:
        return Spots(jnp.zeros(np.shape(self.spot)))

    def headline(self, gradient: Any) -> dict[str, Array]:
        pairs = {"cega": by_pair(gradient.correlation)} if np.size(self.spot) > 1 else {}
        return super().headline(gradient) | pairs
