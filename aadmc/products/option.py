"""What calls and puts of every style share."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from aadmc.core.gaussian import Gaussian
from aadmc.core.inputs import field
from aadmc.core.protocol import Now
from aadmc.core.rules import KIND, STRIKE, TIME
from aadmc.core.types import Array
from aadmc.products.product import Product


@functools.partial(jax.tree_util.register_dataclass, data_fields=["strike"], meta_fields=["sign"])
@dataclasses.dataclass(frozen=True)
class Vanilla:
    """A call or put payoff."""

    sign: float
    strike: Array

    def on(self, underlying: Array) -> Array:
        return jnp.maximum(self.sign * (underlying - self.strike), 0.0)

    def on_or_against(self, level: Array, now: Now) -> Array:
        """The payoff on `level` or, if the strike floats, on the spot with `level` as the strike."""
        return Vanilla(self.sign, level).on(now.spot) if self.strike is None else self.on(level)


class Strike(NamedTuple):
    """A call or put payoff, with its strike also as a log-return."""

    vanilla: Vanilla
    level: Array

    def mean(self, log_return: Gaussian, spot: Array, lower: Array = None, upper: Array = None) -> Array:
        """The mean payoff on spot * exp(log_return), where that is between two log-returns."""
        sign, strike = self.vanilla.sign, self.vanilla.strike
        if sign > 0:
            lower = self.level if lower is None else jnp.maximum(lower, self.level)
        else:
            upper = self.level if upper is None else jnp.minimum(upper, self.level)
        window = log_return.between(lower, upper)
        return sign * (spot * log_return.growth(window) - strike * window.probability())


class Option(Product):
    """A product that starts (kind, strike, maturity)."""

    kind: str = field(KIND)
    strike: Array = field(STRIKE)
    maturity: Array = field(TIME)

    @property
    def sign(self) -> float:
        """+1 for a call, -1 for a put."""
        return 1.0 if self.kind == "call" else -1.0

    def vanilla(self) -> Vanilla:
        return Vanilla(self.sign, self.strike)

    def grows_with_spot(self) -> bool:
        return self.kind == "call" or self.strike is None
