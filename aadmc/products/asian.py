"""Options on an average."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from aadmc.core.gaussian import Gaussian
from aadmc.core.guarded import ratio, root
from aadmc.core.inputs import field
from aadmc.core.protocol import Event, Now
from aadmc.core.rules import HISTORY, MAX_YEARS, STRIKE, Choice, Schedule, refuse
from aadmc.core.types import Array, is_traced
from aadmc.products.option import Option, Strike, Vanilla
from aadmc.products.product import Product, Setting
from aadmc.products.variant import Variant


class _Terms(NamedTuple):
    vanilla: Vanilla
    #: The part of the average that is known today, and the weight of each term of the running total.
    known: Array
    weight: Array


class Asian(Option):
    """A call or put on the average of the spot at the `fixings`.

    With `strike=None` the average is the strike, and the spot at maturity the underlying.
    `past_fixings` holds the values fixed before today, and they join the average. `fixings` may list
    their times too, as negative numbers, and then each must have its value.

    >>> Asian("call", 100, 0.5, fixings=[-0.5, 0.25, 0.5], past_fixings=[97.0]).average
    'arithmetic'
    """

    strike: Array = field(STRIKE.but(optional=True))
    fixings: Any = field(Schedule(low=-MAX_YEARS, may_be_empty=True))
    average: str = field(Choice(("arithmetic", "geometric")), default="arithmetic")
    past_fixings: Any = field(HISTORY, default=())

    def check(self) -> None:
        super().check()
        known = len(self.past_fixings)
        if isinstance(self.fixings, int) or is_traced(self.fixings):
            return
        past = self.fixings[self.fixings < 0]
        if len(past) and len(past) != known:
            fix = f"the fixing at time {past[known]:g} is missing" if known < len(past) else "that is too many"
            raise refuse(
                "Asian past_fixings", self.past_fixings, f"{fix}: give one for each of the {len(past)} past times"
            )
        if not known and not len(self.fixings):
            raise refuse("Asian fixings", self.fixings, "an average needs a fixing: give fixings or past_fixings")

    def prepare(self, setting: Setting) -> _Terms:
        past = self.past_fixings
        fixed = past.values if self.average == "arithmetic" else jnp.log(jnp.where(past.live, past.values, 1.0))
        ahead = setting.dates(self.fixings).count
        weight = 1.0 / (past.count + ahead)
        known = weight * jnp.where(past.live, fixed, 0.0).sum()
        if self.average == "arithmetic":
            return _Terms(self.vanilla(), known, weight * setting.spot)
        return _Terms(self.vanilla(), jnp.exp(known + weight * ahead * jnp.log(setting.spot)), weight)

    def events(self) -> tuple[Event, ...]:
        return (Event(self.fixings, self._fix),)

    def time_to_first_look(self) -> float:
        # One fixing among many makes no edge. An average varies as the spot does over about a third of its span.
        ahead = [self.maturity] if isinstance(self.fixings, int) else self.fixings[self.fixings > 0]
        return max(ahead, default=self.maturity) / 3

    def init(self, terms: _Terms, uniform: Array) -> Array:
        return 0.0

    def _fix(self, terms: _Terms, total: Array, now: Now) -> Array:
        return total + (jnp.exp(now.log_return) if self.average == "arithmetic" else now.log_return)

    def value(self, terms: _Terms, total: Array, now: Now) -> Array:
        moved = terms.weight * total
        average = terms.known + moved if self.average == "arithmetic" else terms.known * jnp.exp(moved)
        return now.discount * terms.vanilla.on_or_against(average, now)

    def controlled(self) -> Product | None:
        return _AgainstGeometric(self) if self.average == "arithmetic" and self.strike is not None else None


class _Control(NamedTuple):
    asian: _Terms
    #: One over the number of fixings ahead, and the mean payoff if their geometric average stood in for them.
    share: Array
    mean: Array


class _AgainstGeometric(Variant):
    """Takes the option on the geometric average as a control variate (Kemna and Vorst, 1990)."""

    def prepare(self, setting: Setting) -> _Control:
        terms, dates = self.contract.prepare(setting), setting.dates(self.contract.fixings)
        number = jnp.arange(1, setting.capacity + 1)
        later, share = dates.count - number, ratio(1.0, 1.0 * dates.count)
        means, deviations, *_ = setting.log_return(dates.time(number))
        # Two fixings have the variance of the earlier in common.
        mean, variance = (jnp.where(later >= 0, each, 0.0).sum() for each in (means, (2 * later + 1) * deviations**2))
        scale, vanilla = terms.weight * dates.count, Vanilla(terms.vanilla.sign, terms.vanilla.strike - terms.known)
        strike = Strike(vanilla, setting.log_level(ratio(vanilla.strike * setting.spot, scale)))
        return _Control(terms, share, strike.mean(Gaussian(share * mean, share * root(variance)), scale))

    def events(self) -> tuple[Event, ...]:
        return (Event(self.contract.fixings, self._fix),)

    def init(self, terms: _Control, uniform: Array) -> tuple[Array, Array]:
        return 0.0, 0.0

    def _fix(self, terms: _Control, totals: tuple[Array, Array], now: Now) -> tuple[Array, Array]:
        return totals[0] + jnp.exp(now.log_return), totals[1] + now.log_return

    def value(self, terms: _Control, totals: tuple[Array, Array], now: Now) -> Array:
        geometric = ratio(jnp.exp(terms.share * totals[1]), terms.share)
        arithmetic, control = (self.contract.value(terms.asian, total, now) for total in (totals[0], geometric))
        # With no fixing ahead there is nothing to control.
        return arithmetic + jnp.where(terms.share > 0, now.discount * terms.mean - control, 0.0)
