"""The worst-of autocallable note."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now
from aadmc.core.rules import FLAG, LEVEL, TIME, Choice, Number, Schedule, date_count, refuse
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array
from aadmc.products.autocallable.survival import Uncalled
from aadmc.products.autocallable.terms import State, Terms, terms_for
from aadmc.products.product import Product, Setting

_SHARE = Number(low=0.0, high=10.0, hint="it is a share of the initial level: write 80% as 0.8")
_BY_DATE = _SHARE.but(ndims=(0, 1), padded=True)


class Autocallable(Product):
    """A note on the worst performance, spot / initial, of one asset or several.

    On each of the `calls` it pays coupon * notional if the worst is at or above `coupon_barrier`, with
    any missed coupons if it has `memory`. At or above `trigger` it also repays the notional, and ends.
    Otherwise it repays at maturity, less a put: if the worst was at or below `knock_in` on a `monitoring`
    date, it repays notional * min(worst / put_strike, 1). Every payment lags as `payment` does the maturity.

    `trigger`, `coupon` and `coupon_barrier` are one number, or one for each call. For a note under way, list
    only the dates to come, and give `missed_coupons` (as a share of the notional) and `knocked_in`.

    >>> Autocallable(3.0, calls=12, trigger=1.0, coupon=0.02, coupon_barrier=0.8, knock_in=0.6,
    ...              monitoring=756, initial=[100, 50]).memory
    True
    """

    maturity: Array = field(TIME)
    calls: Any = field(Schedule(may_be_empty=True))
    trigger: Array = field(_BY_DATE)
    coupon: Array = field(_BY_DATE.but(high=1.0, typical=0.01, hint="write 2% as 0.02"))
    coupon_barrier: Array = field(_BY_DATE)
    knock_in: Array = field(_SHARE)
    monitoring: Any = field(Schedule(may_be_empty=True))
    initial: Array = field(LEVEL.but(ndims=(0, 1)))
    memory: bool = field(Choice((True, False)), default=True)
    notional: Array = 100.0
    put_strike: Array = field(_SHARE.but(positive=True), default=1.0)
    missed_coupons: Array = field(Number(low=0.0, typical=0.01), default=0.0)
    knocked_in: Any = field(FLAG, default=False)

    many_assets = True

    def check(self) -> None:
        super().check()
        calls = date_count(self.calls)
        for name in ("trigger", "coupon", "coupon_barrier"):
            if np.shape(getattr(self, name)) not in ((), (calls,)):
                fix = f"it must be one number, or one for each of the {calls} calls"
                raise refuse(f"Autocallable {name}", getattr(self, name), fix)

    def prepare(self, setting: Setting) -> Terms:
        return terms_for(self, setting)

    def events(self) -> tuple[Event, ...]:
        return Event(self.monitoring, self.watch), Event(self.calls, self._call)

    def init(self, terms: Terms, uniform: Array) -> State:
        return terms.today

    def watch(self, terms: Terms, state: State, now: Now) -> State:
        least = jnp.minimum(
            state.knock_in_margin, (now.log_return * lax.stop_gradient(terms.scale) + terms.offset).min()
        )
        if self.monitoring.values is not None:
            least = jnp.where(now.index < terms.first, state.knock_in_margin, least)
        return state._replace(knock_in_margin=least)

    def _call(self, terms: Terms, state: State, now: Now) -> State:
        call, is_final = terms.on_call(now.index), now.index == terms.final
        # No two smoothed conditions on one date are multiplied: at equal levels that would be biased.
        pays = smooth_step(terms.margin(now, call.coupon_barrier, call.width), 1.0)
        margin = terms.margin(now, call.trigger, jnp.where(is_final, terms.knock_in_width, call.width))
        called = jnp.where(is_final, 0.0, smooth_step(margin, 1.0))
        moved = terms.pay(state, now, call.coupon, pays, called, 1.0 - pays if self.memory else None)
        return moved._replace(call_margin=jnp.maximum(state.call_margin, margin))

    def value(self, terms: Terms, state: State, now: Now) -> Array:
        # The put needs a knock-in, no call, and an end below its strike. These levels often coincide, and
        # one step on the greatest of their margins stays unbiased when they do.
        strike_margin = terms.margin(now, jnp.log(terms.put_strike), terms.knock_in_width)
        at_risk = smooth_step(-jnp.maximum(jnp.maximum(state.knock_in_margin, state.call_margin), strike_margin), 1.0)
        loss = 1.0 - jnp.exp((now.log_return + terms.head_start).min()) / terms.put_strike
        return terms.notional * (state.paid + now.discount * (state.alive - at_risk * loss))

    def is_settled(self, terms: Terms, state: State) -> Array:
        return (state.call_margin >= 1) & (state.alive == 0) & (state.owed == 0)

    def smooths_on_dates(self) -> bool:
        return True

    def conditioned(self) -> Product:
        return Uncalled(self)

    def conditioning_pays(self, order: int, is_lognormal: bool) -> bool:
        # A knock-in date in between leaves only a short last step to condition on.
        return date_count(self.monitoring) <= date_count(self.calls)
