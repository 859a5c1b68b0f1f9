"""Calls and puts with one barrier or two."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.rules import LEVEL, Choice, refuse
from aadmc.core.types import Array, is_traced
from aadmc.products.option import Option, Strike
from aadmc.products.product import Setting
from aadmc.products.watched import MONITORING, SIDES, Ending, Watched


class _Terms(NamedTuple):
    strike: Strike
    rebate: Array


class _KnockOption(Watched, Option):
    """A knock-out pays `rebate` at the hit, and a knock-in that is never hit pays it with the option."""

    if TYPE_CHECKING:

        @property
        def knock(self) -> str: ...
        @property
        def rebate(self) -> Array: ...

    def hit_settles(self) -> bool:
        return self.knock.endswith("out")

    def own_terms(self, setting: Setting) -> tuple[_Terms, Array | None]:
        strike = Strike(self.vanilla(), setting.log_level(self.strike))
        return _Terms(strike, self.rebate), self.rebate if self.hit_settles() else None

    def at_maturity(self, terms: _Terms, ending: Ending) -> Array:
        unless_hit = ending.unless_hit(terms.strike)
        if self.hit_settles():
            return unless_hit
        return ending.regardless(terms.strike) - unless_hit + terms.rebate * ending.alive()

    def grows_with_spot(self) -> bool:
        return self.kind == "call" and not (self.hit_settles() and SIDES["up"] in self.sides())


class Barrier(_KnockOption):
    """A call or put that a touch of `barrier` cancels ("out") or brings to life ("in").

    A knock-out pays `rebate` at the hit, and a knock-in that is never hit pays it at expiry. Today is no
    monitoring date unless the schedule lists time 0 or is "continuous". `breached=True` records a past hit.

    >>> Barrier("call", 100, 1.0, barrier=95, knock="down-out", monitoring=365).rebate
    0.0
    """

    barrier: Array = field(LEVEL)
    knock: str = field(Choice(("down-out", "down-in", "up-out", "up-in")))
    monitoring: Any = field(MONITORING)
    rebate: Array = 0.0

    def sides(self) -> tuple[float, ...]:
        return (SIDES[self.knock.split("-")[0]],)

    def barriers(self) -> tuple[Array, ...]:
        return (self.barrier,)


class DoubleBarrier(_KnockOption):
    """A `Barrier` that a touch of either `lower` or `upper` knocks "out" or "in".

    >>> DoubleBarrier("call", 100, 1.0, lower=80, upper=130, knock="out", monitoring="continuous").upper
    130.0
    """

    lower: Array = field(LEVEL)
    upper: Array = field(LEVEL)
    knock: str = field(Choice(("out", "in")))
    monitoring: Any = field(MONITORING)
    rebate: Array = 0.0

    def check(self) -> None:
        super().check()
        if not is_traced(self.lower, self.upper) and self.upper <= self.lower:
            raise refuse("DoubleBarrier upper", self.upper, f"it must be above lower, {self.lower:g}")

    def sides(self) -> tuple[float, ...]:
        return SIDES["down"], SIDES["up"]

    def barriers(self) -> tuple[Array, ...]:
        return self.lower, self.upper

    def steps_per_year(self, model: Any, paths: int) -> Array | None:
        if not isinstance(self.monitoring, str):
            return None
        xp = jnp if is_traced(self, model) else np
        return xp.max(4 * model.typical_vol(self.maturity) / xp.log(self.upper / self.lower)) ** 2
