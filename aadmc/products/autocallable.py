"""The worst-of autocallable note."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.inputs import field
from aadmc.core.padding import Padded
from aadmc.core.protocol import Dates, Event, Now
from aadmc.core.rules import FLAG, LEVEL, TIME, Choice, Number, Schedule, refuse
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount
from aadmc.products.monitoring import FAR
from aadmc.products.product import Product, Setting

_SHARE = Number(low=0.0, high=10.0, hint="it is a share of the initial level: write 80% as 0.8")
_BY_DATE = _SHARE.but(ndims=(0, 1), padded=True)


class _State(NamedTuple):
    alive: Array
    #: Coupons missed so far, times `alive`.
    owed: Array
    paid: Array
    #: In smoothing widths: the least margin above the knock-in, and the greatest above a trigger.
    knock_in_margin: Array
    call_margin: Array


class _Terms(NamedTuple):
    today: _State
    #: log(spot / initial) for each asset, and the logs of the levels.
    head_start: Array
    trigger: Array
    coupon_barrier: Array
    coupon: Array
    #: A call date's smoothing width is `yearly_width`, by asset, times `root_gap`, by date.
    yearly_width: Array
    root_gap: Array
    #: The knock-in margin is log_return * scale + offset, from the date numbered `first` on.
    scale: Array
    offset: Array
    first: Array
    knock_in_width: Array
    #: The call date that falls on the maturity, or -1.
    final: Array
    put_strike: Array
    notional: Array
    rate: PyTree
    lag: Array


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
        calls = self.calls if isinstance(self.calls, int) else len(self.calls)
        for name in ("trigger", "coupon", "coupon_barrier"):
            if np.shape(getattr(self, name)) not in ((), (calls,)):
                fix = f"it must be one number, or one for each of the {calls} calls"
                raise refuse(f"Autocallable {name}", getattr(self, name), fix)

    def prepare(self, setting: Setting) -> _Terms:
        calls, watched = setting.dates(self.calls), setting.dates(self.monitoring)
        trigger, coupon_barrier, coupon = map(_numbers, (self.trigger, self.coupon_barrier, self.coupon))
        ends_on_call = (calls.count > 0) & (calls.time(calls.count) >= self.maturity * (1 - 1e-6))
        last_gap = self.maturity - calls.time(calls.count - ends_on_call)
        # The put hangs on the calls as well as the knock-in, so its band must be narrow against both.
        interval = watched.interval()
        # Held still under differentiation, it costs the reverse sweep nothing on each monitoring date.
        width = lax.stop_gradient(setting.width(jnp.where((interval > 0) & (interval < last_gap), interval, last_gap)))
        head_start = jnp.log(setting.spot / setting.for_each_asset("Autocallable initial", self.initial))
        margin = head_start - _log(self.knock_in)
        # Each asset counts in its own widths. One with no vol is decided exactly, and a touch is a hit.
        scale = ratio(1.0, width, 1e9)
        today = (watched.count > 0) & watched.starts_today()
        knocked_in = (self.knocked_in.count > 0) | (today & (margin <= 0).any())
        return _Terms(
            today=_State(1.0, self.missed_coupons * self.memory, 0.0, jnp.where(knocked_in, -FAR, FAR), -FAR),
            head_start=head_start,
            trigger=_log(trigger),
            # A call always pays its coupon.
            coupon_barrier=_log(jnp.where(trigger < coupon_barrier, trigger, coupon_barrier)),
            coupon=coupon,
            yearly_width=setting.width(1.0),
            root_gap=root(last_gap if self.calls.values is None else _gaps_around(calls, last_gap)),
            scale=scale,
            offset=margin * scale - (width <= 0),
            first=today.astype(np.int32),
            knock_in_width=width,
            final=jnp.where(ends_on_call, calls.count - 1, -1),
            put_strike=self.put_strike,
            notional=self.notional,
            rate=setting.rate,
            lag=self.payment_time - self.maturity,
        )

    def events(self) -> tuple[Event, ...]:
        return Event(self.monitoring, self._watch), Event(self.calls, self._call)

    def init(self, terms: _Terms, uniform: Array) -> _State:
        return terms.today

    def _watch(self, terms: _Terms, state: _State, now: Now) -> _State:
        least = jnp.minimum(
            state.knock_in_margin, (now.log_return * lax.stop_gradient(terms.scale) + terms.offset).min()
        )
        if self.monitoring.values is not None:
            least = jnp.where(now.index < terms.first, state.knock_in_margin, least)
        return state._replace(knock_in_margin=least)

    def _call(self, terms: _Terms, state: _State, now: Now) -> _State:
        trigger, coupon_barrier, coupon, root_gap = (
            each[now.index] if each.ndim else each
            for each in (terms.trigger, terms.coupon_barrier, terms.coupon, terms.root_gap)
        )
        width, is_final = terms.yearly_width * root_gap, now.index == terms.final
        # No two smoothed conditions on one date are multiplied: at equal levels that would be biased.
        pays = smooth_step(_margin(terms, now, coupon_barrier, width), 1.0)
        margin = _margin(terms, now, trigger, jnp.where(is_final, terms.knock_in_width, width))
        called = jnp.where(is_final, 0.0, smooth_step(margin, 1.0))
        due = state.owed + state.alive * coupon
        cash = due * pays + state.alive * called
        return state._replace(
            alive=state.alive * (1.0 - called),
            owed=due * (1.0 - pays) if self.memory else state.owed,
            paid=state.paid + cash * discount(terms.rate, now.time + terms.lag),
            call_margin=jnp.maximum(state.call_margin, margin),
        )

    def value(self, terms: _Terms, state: _State, now: Now) -> Array:
        # The put needs a knock-in, no call, and an end below its strike. These levels often coincide, and
        # one step on the greatest of their margins stays unbiased when they do.
        strike_margin = _margin(terms, now, jnp.log(terms.put_strike), terms.knock_in_width)
        at_risk = smooth_step(-jnp.maximum(jnp.maximum(state.knock_in_margin, state.call_margin), strike_margin), 1.0)
        loss = 1.0 - jnp.exp((now.log_return + terms.head_start).min()) / terms.put_strike
        return terms.notional * (state.paid + now.discount * (state.alive - at_risk * loss))

    def is_settled(self, terms: _Terms, state: _State) -> Array:
        return (state.call_margin >= 1) & (state.alive == 0) & (state.owed == 0)


def _numbers(by_date: Array) -> Array:
    return by_date.values if isinstance(by_date, Padded) else by_date


def _margin(terms: _Terms, now: Now, level: Array, width: Array) -> Array:
    """How far the worst asset is above a level, in widths."""
    distance = now.log_return + terms.head_start - level
    return ratio(distance, width, jnp.where(distance >= 0, FAR, -FAR)).min()


def _gaps_around(dates: Dates, last_gap: Array) -> Array:
    """For each listed date, the harmonic mean of the gaps on its two sides: 0 for today, short near a neighbour."""
    assert dates.table is not None
    before = jnp.diff(dates.table)
    after = jnp.where(jnp.arange(len(before)) < dates.count - 1, jnp.roll(before, -1), last_gap)
    return ratio(2 * before * after, before + after)


def _log(share: Array) -> Array:
    return jnp.where(share > 0, jnp.log(jnp.where(share > 0, share, 1.0)), -1e3)
