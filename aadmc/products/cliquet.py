"""The cliquet: a sum of capped and floored period returns."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now
from aadmc.core.rules import HISTORY, TIME, Number, Schedule, refuse
from aadmc.core.types import Array, is_traced
from aadmc.products.product import Product, Setting

_LIMIT = Number(optional=True, typical=0.1)


class _Sum(NamedTuple):
    total: Array
    #: The log-return at the last reset.
    start: Array


class _Terms(NamedTuple):
    local: tuple[Array, Array]
    overall: tuple[Array, Array]
    notional: Array
    today: _Sum


class Cliquet(Product):
    """Pays notional * clip(sum of clip(period return, local limits), global limits). None is no limit.

    Each of the `resets` ends a period. The first period starts today, unless `past_fixings` lists the
    spot at the contract's start and at each reset since.

    >>> Cliquet(3.0, resets=12, local_floor=-0.03, local_cap=0.03, global_floor=0).notional
    1.0
    """

    maturity: Array = field(TIME)
    resets: Any = field(Schedule(may_be_empty=True))
    local_floor: Array = field(_LIMIT, default=None)
    local_cap: Array = field(_LIMIT, default=None)
    global_floor: Array = field(_LIMIT, default=None)
    global_cap: Array = field(_LIMIT, default=None)
    notional: Array = 1.0
    past_fixings: Any = field(HISTORY, default=())

    def check(self) -> None:
        super().check()
        for scope in ("local", "global"):
            floor, cap = getattr(self, f"{scope}_floor"), getattr(self, f"{scope}_cap")
            if floor is not None and cap is not None and not is_traced(floor, cap) and cap < floor:
                raise refuse(f"Cliquet {scope}_cap", cap, f"it must be at least {scope}_floor, {floor:g}")
        if np.shape(self.resets) == (0,) and len(self.past_fixings) < 2:
            raise refuse("Cliquet resets", self.resets, "a cliquet needs a period: give a reset, or two past_fixings")

    def grows_with_spot(self) -> bool:
        return self.local_cap is None and self.global_cap is None

    def prepare(self, setting: Setting) -> _Terms:
        past, local = self.past_fixings, (self.local_floor, self.local_cap)
        fixings = jnp.where(past.live, past.values, setting.spot)
        total = jnp.where(past.live[1:], jnp.clip(fixings[1:] / fixings[:-1] - 1, *local), 0.0).sum()
        start = setting.log_level(fixings[jnp.maximum(past.count - 1, 0).astype(int)])
        return _Terms(local, (self.global_floor, self.global_cap), self.notional, _Sum(total, start))

    def events(self) -> tuple[Event, ...]:
        return (Event(self.resets, self._reset),)

    def init(self, terms: _Terms, uniform: Array) -> _Sum:
        return terms.today

    def _reset(self, terms: _Terms, state: _Sum, now: Now) -> _Sum:
        return _Sum(state.total + jnp.clip(jnp.exp(now.log_return - state.start) - 1, *terms.local), now.log_return)

    def value(self, terms: _Terms, state: _Sum, now: Now) -> Array:
        return now.discount * terms.notional * jnp.clip(state.total, *terms.overall)
