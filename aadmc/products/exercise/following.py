"""Follows a frozen exercise policy.

Where the policy is right, waiting and exercising are worth the same at its boundary. So the Greeks need no
derivative of the decision, and differentiate only what is paid.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.protocol import Event, Now
from aadmc.core.types import Array
from aadmc.products.exercise import polynomial
from aadmc.products.exercise.outlook import Outlook, Terms
from aadmc.products.product import Setting
from aadmc.products.variant import Variant


class Policy(NamedTuple):
    """What waiting gains over exercise, in the money: a polynomial for each `[section, date]`."""

    centres: Array
    scales: Array
    coefficients: Array

    @property
    def today(self) -> Array:
        """1 to wait, -1 to exercise, or NaN if training failed. Every section decides alike."""
        return self.coefficients[0, 0, 0]


class _Terms(NamedTuple):
    own: Terms
    policy: Policy


class _Exercise(NamedTuple):
    #: The date, or -1 for none yet.
    number: Array
    log_return: Array


class Following(Variant):
    many_assets = True
    exercises_early = True

    def prepare(self, setting: Setting) -> _Terms:
        return _Terms(Outlook.terms_of(self.contract, setting), setting.policy)

    def events(self) -> tuple[Event, ...]:
        *others, looks = self.contract.events()
        return *others, looks._replace(handler=self._look)

    def init(self, terms: _Terms, uniform: Array) -> _Exercise:
        now = self.contract.is_american & (terms.policy.today < 0)
        return _Exercise(jnp.where(now, 0, -1).astype(np.int32), jnp.zeros_like(terms.own.spot))

    def _look(self, terms: _Terms, state: _Exercise, now: Now) -> _Exercise:
        outlook = Outlook(self.contract, terms.own, now.index + 1, now.log_return)
        variables, weights = zip(*outlook.variables(now.hidden), strict=True)
        centres, scales, coefficients = (table[now.section, outlook.number] for table in terms.policy)
        basis = polynomial.terms(
            polynomial.standardised(variables, centres, scales), polynomial.policy_exponents(weights, len(coefficients))
        )
        exercises = (state.number < 0) & (outlook.gain > 0) & (sum(map(jnp.multiply, coefficients, basis)) < 0)
        return _Exercise(
            jnp.where(exercises, outlook.number, state.number), jnp.where(exercises, now.log_return, state.log_return)
        )

    def value(self, terms: _Terms, state: _Exercise, now: Now) -> Array:
        early = Outlook(self.contract, terms.own, jnp.maximum(state.number, 0), state.log_return)
        at_maturity = now.discount * jnp.maximum(early._replace(log_return=now.log_return).gain, 0.0)
        return jnp.where(state.number < 0, at_maturity, early.value()) * abs(terms.policy.today)

    def is_settled(self, terms: _Terms, state: _Exercise) -> Array:
        return state.number >= 0
