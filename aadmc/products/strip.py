"""Many European options on the same paths, as one weighted sum."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now
from aadmc.core.rules import TIME, Choice, Number, Rule
from aadmc.core.types import Array, is_traced
from aadmc.products.product import Product, Setting

_TABLE = Number(ndims=(2,), padded=True, most=10**7)
#: Steps are no finer than a maturity of this share of the longest asks for.
SHORTEST = 1e-3


class Strip(Product):
    """The sum of `weights` times the payoffs, each a table with a row for each of the `dates`, which may repeat.

    The derivative in a weight is that option's price. So an adjoint run in the "weights" gives every price,
    and one in the "model" gives the gradient of any weighted sum.
    """

    maturity: Array = field(TIME)
    dates: Any = field(TIME.but(ndims=(1,), padded=True))
    strikes: Any = field(_TABLE)
    signs: Any = field(_TABLE)
    weights: Any = field(_TABLE)
    #: Steps a year rise as (maturity / time) to this power, since a short option needs finer steps.
    taper: Array = field(Number())
    adjoint_in: str = field(Choice(("weights", "model")))
    has_calls: bool = field(Rule())

    def with_constants(self, model: Any) -> tuple[Product, Any]:
        held = lax.stop_gradient(self)
        if self.adjoint_in == "model":
            return held, model
        return held.with_leaves({"weights": self.weights}), lax.stop_gradient(model)

    def relative_steps(self, times: Array) -> Array:
        xp = jnp if is_traced(times, self.taper) else np
        return xp.maximum(times / (self.maturity + 1e-12), SHORTEST) ** -self.taper

    def mean_relative_steps(self) -> Array:
        xp = jnp if is_traced(self.dates) else np
        return (xp.diff(self.dates, prepend=0.0) * self.relative_steps(self.dates)).sum() / (self.maturity + 1e-12)

    def grows_with_spot(self) -> bool:
        return self.has_calls

    def prepare(self, setting: Setting) -> tuple[Array, Array, Array]:
        return self.signs.values, self.signs.values * self.strikes.values, self.weights.values

    def events(self) -> tuple[Event, ...]:
        return (Event(self.dates, self._expire),)

    def init(self, terms: tuple[Array, ...], uniform: Array) -> Array:
        return 0.0

    def _expire(self, terms: tuple[Array, ...], paid: Array, now: Now) -> Array:
        signs, strikes, weights = (table[now.index] for table in terms)
        cash = (weights * jnp.maximum(signs * now.spot - strikes, 0.0)).sum()
        return paid + (cash * now.discount if self.payment is None else cash)

    def value(self, terms: tuple[Array, ...], paid: Array, now: Now) -> Array:
        return paid if self.payment is None else paid * now.discount
