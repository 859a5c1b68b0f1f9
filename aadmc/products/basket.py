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
        return self.vanilla(), weights_of(self, setting)

    def grows_with_spot(self) -> bool:
        return is_long_an_asset(self)

    def value(self, terms: tuple[Vanilla, Array], state: PyTree, now: Now) -> Array:
        vanilla, weights = terms
        return now.discount * vanilla.on(combined(self.on, weights * now.spot))


def combined(on: str, weighted_spots: Array) -> Array:
    return _COMBINE[on](weighted_spots)


def weights_of(option: Any, setting: Setting) -> Array:
    """The weights of an option that has `on` and `weights`."""
    if option.weights is None:
        return 1.0 / len(setting.spot) if option.on == "sum" else 1.0
    return setting.for_each_asset(f"{type(option).__name__} weights", option.weights)


def is_long_an_asset(option: Any) -> bool:
    return bool(np.any(option.sign * (1.0 if option.weights is None else option.weights) > 0))
