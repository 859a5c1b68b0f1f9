"""What calls and puts of every style share."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.inputs import field
from aadmc.core.protocol import Now
from aadmc.core.rules import KIND, STRIKE, TIME
from aadmc.core.types import Array
from aadmc.products.product import Product


class Vanilla(NamedTuple):
    """A call or put payoff."""

    sign: Array
    strike: Array

    def on(self, underlying: Array) -> Array:
        return jnp.maximum(self.sign * (underlying - self.strike), 0.0)

    def on_or_against(self, level: Array, now: Now) -> Array:
        """The payoff on `level` or, if the strike floats, on the spot with `level` as the strike."""
        return self._replace(strike=level).on(now.spot) if self.strike is None else self.on(level)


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
