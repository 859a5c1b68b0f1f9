"""An autocallable's terms and state, as a path sees them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio, root
from aadmc.core.padding import Padded
from aadmc.core.protocol import Dates, Now
from aadmc.core.types import Array, PyTree
from aadmc.market.curves import discount
from aadmc.products.monitoring import FAR
from aadmc.products.product import Setting


class State(NamedTuple):
    alive: Array
    #: Coupons missed so far, times `alive`.
    owed: Array
    paid: Array
    #: In smoothing widths: the least margin above the knock-in, and the greatest above a trigger.
    knock_in_margin: Array
    call_margin: Array


class Call(NamedTuple):
    """The terms of one call date, or of each. Levels are logs."""

    trigger: Array
    coupon_barrier: Array
    coupon: Array
    width: Array


class Terms(NamedTuple):
    today: State
    #: log(spot / initial) for each asset.
    head_start: Array
    #: A call date's smoothing width is its entry in `calls`, times `yearly_width` for each asset.
    calls: Call
    yearly_width: Array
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

    def on_call(self, index: Array) -> Call:
        call = Call(*(each[index] if each.ndim else each for each in self.calls))
        return call._replace(width=call.width * self.yearly_width)

    def margin(self, now: Now, level: Array, width: Array) -> Array:
        """How far the worst asset is above a level, in widths."""
        distance = now.log_return + self.head_start - level
        return ratio(distance, width, jnp.where(distance >= 0, FAR, -FAR)).min()

    def pay(self, state: State, now: Now, coupon: Array, pays: Array, called: Array, missed: Array | None) -> State:
        """The state after a call date, given the weights of each outcome. `missed` is None without memory."""
        due = state.owed + state.alive * coupon
        return state._replace(
            alive=state.alive * (1.0 - called),
            owed=state.owed if missed is None else due * missed,
            paid=state.paid + (due * pays + state.alive * called) * discount(self.rate, now.time + self.lag),
        )


def terms_for(note: Any, setting: Setting, avoids_triggers: bool = False) -> Terms:
    """The terms of a padded `Autocallable`. With `avoids_triggers`, the knock-in's band stops short of each."""
    calls, watched = setting.dates(note.calls), setting.dates(note.monitoring)
    trigger, coupon_barrier, coupon = map(_numbers, (note.trigger, note.coupon_barrier, note.coupon))
    ends_on_call = calls.ends_at(note.maturity)
    last_gap = note.maturity - calls.time(calls.count - ends_on_call)
    # The put hangs on the calls as well as the knock-in, so its band must be narrow against both.
    interval = watched.interval()
    narrowing = _narrowing(setting.mixing)
    width = narrowing * setting.width(jnp.where((interval > 0) & (interval < last_gap), interval, last_gap))
    if avoids_triggers:
        width = jnp.clip(jnp.abs(log_share(trigger) - log_share(note.knock_in)).min(), width / 16, width)
    # Held still under differentiation, it costs the reverse sweep nothing on each monitoring date.
    width = lax.stop_gradient(width)
    head_start = jnp.log(setting.spot / setting.for_each_asset("Autocallable initial", note.initial))
    margin = head_start - log_share(note.knock_in)
    # Each asset counts in its own widths. One with no vol is decided exactly, and a touch is a hit.
    scale = ratio(1.0, width, 1e9)
    today = (watched.count > 0) & watched.starts_today()
    knocked_in = (note.knocked_in.count > 0) | (today & (margin <= 0).any())
    # A call always pays its coupon.
    coupon_barrier = jnp.where(trigger <= coupon_barrier, trigger, coupon_barrier)
    gaps = last_gap if note.calls.values is None else _gaps_around(calls, last_gap)
    return Terms(
        today=State(1.0, note.missed_coupons * note.memory, 0.0, jnp.where(knocked_in, -FAR, FAR), -FAR),
        head_start=head_start,
        calls=Call(log_share(trigger), log_share(coupon_barrier), coupon, root(gaps)),
        yearly_width=narrowing * setting.width(1.0),
        scale=scale,
        offset=margin * scale - (width <= 0),
        first=today.astype(np.int32),
        knock_in_width=width,
        final=jnp.where(ends_on_call, calls.count - 1, -1),
        put_strike=note.put_strike,
        notional=note.notional,
        rate=setting.rate,
        lag=note.payment_time - note.maturity,
    )


def _narrowing(mixing: Array | None) -> Array:
    """The worse of two assets that move against each other has a density with an edge, which bears less smoothing."""
    if mixing is None:
        return 1.0
    return lax.stop_gradient(jnp.sqrt(jnp.clip(1.0 + (mixing @ mixing.T).min(), 1 / 256, 1.0)))


def log_share(share: Array) -> Array:
    return jnp.where(share > 0, jnp.log(jnp.where(share > 0, share, 1.0)), -1e3)


def _numbers(by_date: Array) -> Array:
    return by_date.values if isinstance(by_date, Padded) else by_date


def _gaps_around(dates: Dates, last_gap: Array) -> Array:
    """For each listed date, the harmonic mean of the gaps on its two sides: 0 for today, short near a neighbour."""
    assert dates.table is not None
    before = jnp.diff(dates.table)
    after = jnp.where(jnp.arange(len(before)) < dates.count - 1, jnp.roll(before, -1), last_gap)
    return ratio(2 * before * after, before + after)
