"""One-step survival for an autocallable (Alm, Harrach, Harrach and Keller, 2013).

On each call date the path takes what a call or a coupon is worth, and is then steered to go on uncalled, along
the normal that its assets have in common. A knock-in before maturity and a coupon's memory stay smoothed.
"""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.gaussian import Gaussian, Window
from aadmc.core.protocol import Event, Now
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array
from aadmc.products.autocallable.terms import State, Terms, log_share, terms_for
from aadmc.products.monitoring import FAR
from aadmc.products.product import Setting
from aadmc.products.variant import Variant


class _Terms(NamedTuple):
    note: Terms
    #: The monitoring date that falls on the maturity, or -1.
    final_watch: Array
    #: The levels under which the put pays at maturity: after a knock-in, and with none before.
    knocked_in: Array
    not_knocked_in: Array


class _State(NamedTuple):
    note: State
    #: The steered log-returns less the model's own.
    offset: Array


class Uncalled(Variant):
    many_assets = True
    uses_free_normal = True

    def prepare(self, setting: Setting) -> _Terms:
        note = terms_for(self.contract, setting, avoids_triggers=True)
        watched = setting.dates(self.contract.monitoring)
        final_watch = jnp.where(watched.ends_at(self.maturity), watched.count - 1, -1)
        final_trigger = jnp.where(note.final >= 0, note.on_call(jnp.maximum(note.final, 0)).trigger, FAR)
        strike, knock_in = jnp.log(note.put_strike), log_share(self.contract.knock_in)
        knocked_in = jnp.where(final_trigger < strike, final_trigger, strike)
        fresh = jnp.where(final_watch < 0, -FAR, jnp.where(knock_in < knocked_in, knock_in, knocked_in))
        return _Terms(note, final_watch, knocked_in, fresh)

    def events(self) -> tuple[Event, ...]:
        return Event(self.contract.monitoring, self._watch), Event(self.contract.calls, self._call, first=True)

    def init(self, terms: _Terms, uniform: Array) -> _State:
        return _State(terms.note.today, 0.0)

    def _watch(self, terms: _Terms, state: _State, now: Now) -> _State:
        watched = self.contract.watch(terms.note, state.note, now._replace(log_return=now.log_return + state.offset))
        margin = jnp.where(now.index == terms.final_watch, state.note.knock_in_margin, watched.knock_in_margin)
        return state._replace(note=state.note._replace(knock_in_margin=margin))

    def _call(self, terms: _Terms, state: _State, now: Now) -> _State:
        note, call, step = terms.note, terms.note.on_call(now.index), _performance(terms, state, now)
        is_final = now.index == note.final
        uncalled = Window(None, _reaching(step, jnp.where(is_final, FAR, call.trigger)))
        stays, pays = uncalled.probability(), Window(_reaching(step, call.coupon_barrier), None).probability()
        offset = state.offset + step.change_to(uncalled.steer(step.normal))
        steered = now._replace(log_return=now.log_return + offset)
        # Steered paths end at the trigger, and a band across that edge would be biased.
        width = jnp.minimum(call.width, call.trigger - call.coupon_barrier)
        missed = stays * smooth_step(-note.margin(steered, call.coupon_barrier, width), 1.0)
        moved = note.pay(state.note, now, call.coupon, pays, 1.0 - stays, missed if self.contract.memory else None)
        return _State(moved, jnp.where(is_final, state.offset, offset))

    def value(self, terms: _Terms, state: _State, now: Now) -> Array:
        note, step = terms.note, _performance(terms, state, now)

        def put_under(level: Array) -> Array:
            window = Window(None, _reaching(step, level))
            return window.probability() * (1.0 - jnp.exp(step.at(window.steer(step.normal)).min()) / note.put_strike)

        hit = smooth_step(-state.note.knock_in_margin, 1.0)
        loss = hit * put_under(terms.knocked_in) + (1.0 - hit) * put_under(terms.not_knocked_in)
        return note.notional * (state.note.paid + now.discount * state.note.alive * (1.0 - loss))


def _performance(terms: _Terms, state: _State, now: Now) -> Gaussian:
    assert now.free is not None
    return now.free.shifted(state.offset + terms.note.head_start)


def _reaching(step: Gaussian, level: Array) -> Array:
    """The least normal at which the worst asset is at or above a level."""
    return step.normal_at(level, step.mean >= level).max()
