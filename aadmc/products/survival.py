"""One-step survival (Glasserman and Staum, 2001): barriers on dates with no jump left to smooth.

On each date the path is steered to the near side of the barriers, and its weight takes the chance of being there.
The last step is integrated in closed form. The value is then smooth in every input, and has no bias.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

from aadmc.core.gaussian import Gaussian
from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now
from aadmc.core.rules import Rule
from aadmc.core.types import Array
from aadmc.products.hedge import Hedge, hedge_for
from aadmc.products.monitoring import FAR, Watch
from aadmc.products.option import Strike
from aadmc.products.product import Product, Setting
from aadmc.products.variant import Variant


class _Terms(NamedTuple):
    own: Any
    watch: Watch
    at_hit: Array
    #: The date that falls on the maturity, or -1.
    final: Array
    #: With a control variate only. `whole` is the log-return at maturity, as seen from today.
    hedge: Hedge | None
    whole: Gaussian | None


class _State(NamedTuple):
    weight: Array
    #: The steered log-return less the model's own.
    offset: Array
    sampled: Array
    weight_at_sampled: Array
    gains: Array


class _Ending(NamedTuple):
    """The `Ending` of a path, averaged over its last step."""

    terms: _Terms
    state: _State
    now: Now
    bounds: tuple[Array | None, Array | None]

    def _steered(self) -> Gaussian:
        return _free(self.now).shifted(self.state.offset)

    def alive(self) -> Array:
        return self.state.weight * self._steered().between(*self.bounds).probability()

    def unless_hit(self, strike: Strike) -> Array:
        return self.state.weight * strike.mean(self._steered(), self.now.initial_spot, *self.bounds)

    def regardless(self, strike: Strike) -> Array:
        on_path = strike.mean(_free(self.now), self.now.initial_spot)
        if self.terms.hedge is None or self.terms.whole is None:
            return on_path
        return on_path + self.terms.hedge.size * (strike.mean(self.terms.whole, self.now.initial_spot) - on_path)


class Surviving(Variant):
    """A `Watched` product on dates. If `hedged`, the gains of a delta hedge serve as a control variate."""

    hedged: bool = field(Rule(), default=False)

    uses_free_normal = True
    is_smooth = True

    def controlled(self) -> Product:
        return Surviving(self.contract, hedged=True)

    def prepare(self, setting: Setting) -> _Terms:
        own, watch, at_hit = self.contract.prepare(setting)
        final = jnp.where(watch.dates.ends_at(self.maturity), watch.dates.count - 1, -1)
        if not self.hedged:
            return _Terms(own, watch, at_hit, final, None, None)
        return _Terms(own, watch, at_hit, final, hedge_for(*setting.anchor()), setting.log_return(self.maturity))

    def events(self) -> tuple[Event, ...]:
        return (Event(self.contract.monitoring, self._observe),)

    def init(self, terms: _Terms, uniform: Array) -> _State:
        weight = jnp.where(terms.watch.breached, 0.0, 1.0)
        return _State(weight, 0.0, terms.watch.sampled_date(uniform), weight, 0.0)

    def _bounds(self, terms: _Terms, watched: Array) -> tuple[Array | None, Array | None]:
        levels = dict(zip(self.contract.sides(), terms.watch.levels, strict=True))
        lower, upper = (jnp.where(watched, levels[side], -side * FAR) if side in levels else None for side in (1, -1))
        return lower, upper

    def _observe(self, terms: _Terms, state: _State, now: Now) -> _State:
        # Today is decided already, and the maturity is left to the closed form.
        watched = (now.index >= terms.watch.first) & (now.index != terms.final)
        step = _free(now).shifted(state.offset)
        window = step.between(*self._bounds(terms, watched))
        chance, normal = window.probability(), window.steer(step.normal)
        weight, gains = state.weight * chance, state.gains
        if terms.hedge is not None:
            surprise = jnp.where(watched, step.deviation, 0.0) * (chance * normal - window.first_moment())
            gains += state.weight * surprise * terms.hedge.ratio(now.index, step.mean - terms.watch.levels[0])
        at_sampled = jnp.where(now.index == state.sampled, weight, state.weight_at_sampled)
        return _State(weight, state.offset + step.change_to(normal), state.sampled, at_sampled, gains)

    def value(self, terms: _Terms, state: _State, now: Now) -> Array:
        ending = _Ending(terms, state, now, self._bounds(terms, terms.final >= 0))
        value = now.discount * self.contract.at_maturity(terms.own, ending) - state.gains
        if terms.at_hit is None:
            return value
        paid = terms.watch.paid_on_dates(ending.alive(), state.sampled, state.weight_at_sampled)
        return value + terms.at_hit * jnp.where(terms.watch.breached, 1.0, paid)


def _free(now: Now) -> Gaussian:
    assert now.free is not None
    return now.free
