"""Records on each exercise date what a regression needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from aadmc.core.guarded import ratio, root
from aadmc.core.protocol import Event, Now, PerStep
from aadmc.core.types import Array
from aadmc.products.exercise.outlook import Outlook, Terms
from aadmc.products.product import Setting
from aadmc.products.variant import Variant

# Displaced paths start up to this many deviations in the money, but no further away than real paths get.
_DEEPEST, _FURTHEST = 1.2, 4.0


class Record(NamedTuple):
    #: What exercise is worth today, which is 0 out of the money.
    value: Array
    variables: Array
    #: The gains of some hedges since the date before. Each has mean 0, so a regression can take out their noise.
    gains: Array


class _Terms(NamedTuple):
    own: Terms
    carry: Array


class _State(NamedTuple):
    latest: Record | None
    exposures: Array
    gains: Array
    #: For a model of one factor: the sum of its normals since the last date, and their count.
    normals: tuple[Array, Array] | None

    def all_gains(self) -> Array:
        """With one factor, the square of its move hedges gamma too."""
        return self.gains if self.normals is None else jnp.append(self.gains, self.normals[0] ** 2 - self.normals[1])


class Recording(Variant):
    many_assets = True
    exercises_early = True

    def prepare(self, setting: Setting) -> _Terms:
        return _Terms(Outlook.terms_of(self.contract, setting), PerStep(setting.drifts()[0]))

    def events(self) -> tuple[Event, ...]:
        *others, each_step, looks = self.contract.events()
        return *others, each_step._replace(handler=self._hedge), looks._replace(handler=self._look)

    def _today(self, terms: _Terms) -> Outlook:
        return Outlook(self.contract, terms.own, 0, jnp.zeros_like(terms.own.spot))

    def displacement(self, terms: _Terms, uniform: Array) -> Array:
        """A log-return from which a path would soon meet the exercise boundary, wherever today's spot is."""
        own, (strike, sign) = terms.own, (terms.own.vanilla.strike, self.contract.sign)
        underlying = strike + sign * self._today(terms).gain
        to_strike = jnp.log(jnp.where(strike * underlying > 0, ratio(abs(strike), abs(underlying), 1.0), 1.0))
        deviation = own.vol * root(own.maturity)
        wanted, furthest = to_strike + sign * _DEEPEST * uniform * deviation, _FURTHEST * deviation
        return jnp.clip(wanted, -furthest, furthest)

    def begin(self, terms: _Terms, now: Now, factors: int) -> _State:
        """The state today, under a model of this many normals a step."""
        hedges = len(self._today(terms).exposures()) + (factors if len(now.hidden) else 0)
        nothing = _State(None, None, jnp.zeros(hedges), (0.0, 0.0) if factors == 1 else None)
        return self._look(terms, nothing, now._replace(index=-1))

    def _hedge(self, terms: _Terms, state: _State, now: Now) -> _State:
        surprise = jnp.exp(now.log_return) - jnp.exp(now.previous + terms.carry)
        gains = (state.exposures * surprise).sum(axis=-1)
        # The model's own normals stand in for a hedge of what it hides, such as a variance.
        gains = jnp.concatenate([gains, now.normals]) if len(now.hidden) else gains
        normals = state.normals and (state.normals[0] + now.normals[0], state.normals[1] + 1.0)
        return state._replace(gains=state.gains + now.discount * gains, normals=normals)

    def _look(self, terms: _Terms, state: _State, now: Now) -> _State:
        outlook = Outlook(self.contract, terms.own, now.index + 1, now.log_return)
        variables = jnp.stack([variable for variable, _ in outlook.variables(now.hidden)])
        gains, normals = jax.tree.map(jnp.zeros_like, (state.gains, state.normals))
        return _State(Record(outlook.value(), variables, state.all_gains()), outlook.exposures(), gains, normals)

    def value(self, terms: _Terms, state: _State, now: Now) -> Array:
        return now.discount * jnp.maximum(self._today(terms)._replace(log_return=now.log_return).gain, 0.0)

    def records(self, terms: _Terms, state: _State, now: Now) -> tuple[Record, Record]:
        """The latest date's record, and that of the maturity if this step is the last."""
        assert state.latest is not None
        return state.latest, Record(self.value(terms, state, now), state.latest.variables, state.all_gains())

    def weights(self, terms: _Terms, now: Now) -> tuple[float, ...]:
        return tuple(weight for _, weight in self._today(terms).variables(now.hidden))
