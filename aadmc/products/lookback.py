"""Options on a running extreme."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from aadmc.core.guarded import root
from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Factors, Now
from aadmc.core.rules import LEVEL, STRIKE, refuse
from aadmc.core.types import Array
from aadmc.products.monitoring import FAR
from aadmc.products.option import Option, Vanilla
from aadmc.products.product import Setting
from aadmc.products.watched import MONITORING


class Lookback(Option):
    """A call on the highest spot that is monitored, or a put on the lowest.

    With `strike=None` the best level is the strike: a call pays the final spot less the lowest, and a put
    the highest less the final. `past_extreme` is that extreme so far; pass today's spot for it to count.

    >>> Lookback("call", None, 1.0, monitoring=52, past_extreme=96).past_extreme
    96.0
    """

    strike: Array = field(STRIKE.but(optional=True))
    monitoring: Any = field(MONITORING.but(may_be_empty=True))
    past_extreme: Array = field(LEVEL.but(optional=True), default=None)

    def check(self) -> None:
        super().check()
        if np.shape(self.monitoring) == (0,) and self.past_extreme is None:
            raise refuse("Lookback monitoring", self.monitoring, "an extreme needs a date: give one, or past_extreme")

    @property
    def _side(self) -> float:
        """+1 to track the highest spot, and -1 the lowest."""
        return -self.sign if self.strike is None else self.sign

    def prepare(self, setting: Setting) -> tuple[Vanilla, Array]:
        return self.vanilla(), self.past_extreme

    def factors(self) -> Factors:
        return Factors(uniforms=int(isinstance(self.monitoring, str)))

    def events(self) -> tuple[Event, ...]:
        return (Event(self.monitoring, self._observe),)

    def init(self, terms: tuple[Vanilla, Array], uniform: Array) -> Array:
        return -self._side * FAR

    def _further(self, first: Array, second: Array) -> Array:
        return (jnp.maximum if self._side > 0 else jnp.minimum)(first, second)

    def _observe(self, terms: tuple[Vanilla, Array], extreme: Array, now: Now) -> Array:
        if now.noise is None:
            return self._further(extreme, now.log_return)
        # The extreme of a Brownian bridge across the step, by inverting its distribution.
        reach = root((now.log_return - now.previous) ** 2 - 2.0 * now.variance * jnp.log(now.noise.uniforms[0]))
        return self._further(extreme, (now.previous + now.log_return + self._side * reach) / 2)

    def value(self, terms: tuple[Vanilla, Array], extreme: Array, now: Now) -> Array:
        vanilla, past = terms
        if isinstance(self.monitoring, str):
            extreme = self._further(extreme, now.log_return)
        observed = self._side * extreme > -FAR
        level = now.initial_spot * jnp.exp(jnp.where(observed, extreme, 0.0))
        if past is not None:
            level = jnp.where(observed, self._further(level, past), past)
        return now.discount * vanilla.on_or_against(level, now)
