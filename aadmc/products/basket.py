"""Options on several assets."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.protocol import Now
from aadmc.core.rules import Choice, Number
from aadmc.core.types import Array, PyTree
from aadmc.products.option import Option, Vanilla
from aadmc.products.product import Setting

_COMBINE: dict[str, Any] = {"sum": jnp.sum, "best": jnp.max, "worst": jnp.min}


class Basket(Option):
    """A call or put on the "sum", the "best" or the "worst" of the weighted spots at maturity.

    By default a sum gives each of n assets the weight 1/n, and the best and the worst give each 1.
    Weights of both signs make a spread, whose strike may be negative.

    >>> Basket("call", 0, 1.0, on="sum", weights=[1, -1]).on
    'sum'
    """

    strike: Array = field(Number())
    on: str = field(Choice(tuple(_COMBINE)), default="sum")
    weights: Array = field(Number(ndims=(1,), optional=True, typical=1e-3), default=None)

    many_assets = True

    def prepare(self, setting: Setting) -> tuple[Vanilla, Array]:
        if self.weights is None:
            return self.vanilla(), 1.0 / len(setting.spot) if self.on == "sum" else 1.0
        return self.vanilla(), setting.for_each_asset("Basket weights", self.weights)

    def grows_with_spot(self) -> bool:
        return bool(np.any(self.sign * (1.0 if self.weights is None else self.weights) > 0))

    def value(self, terms: tuple[Vanilla, Array], state: PyTree, now: Now) -> Array:
        vanilla, weights = terms
        return now.discount * vanilla.on(_COMBINE[self.on](weights * now.spot))
