"""What calls and puts of every style share."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.inputs import field
from aadmc.core.rules import KIND, STRIKE, TIME
from aadmc.core.types import Array
from aadmc.products.product import Product, Setting


class Vanilla(NamedTuple):
    """A call or put payoff, discounted to today."""

    sign: Array
    strike: Array
    discount: Array

    def on(self, underlying: Array) -> Array:
        return self.discount * jnp.maximum(self.sign * (underlying - self.strike), 0.0)


class Option(Product):
    """A product that starts (kind, strike, maturity)."""

    kind: str = field(KIND)
    strike: Array = field(STRIKE)
    maturity: Array = field(TIME)

    @property
    def sign(self) -> float:
        """+1 for a call, -1 for a put."""
        return 1.0 if self.kind == "call" else -1.0

    def vanilla(self, setting: Setting) -> Vanilla:
        return Vanilla(self.sign, self.strike, setting.discount(self.maturity))

    def grows_with_spot(self) -> bool:
        return self.kind == "call"
