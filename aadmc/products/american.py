"""Calls and puts that may be exercised early."""

from abc import abstractmethod
from typing import Any, ClassVar, NoReturn

import jax.numpy as jnp
import numpy as np

from aadmc.core.batch import batchable
from aadmc.core.inputs import field
from aadmc.core.protocol import EVERY_STEP, Event, Now
from aadmc.core.rules import REAL, STRIKE, TIME, Schedule, refuse
from aadmc.core.types import Array, PyTree, is_traced
from aadmc.market.curves import rates_in
from aadmc.products.basket import Basket, is_long_an_asset
from aadmc.products.option import Option
from aadmc.products.product import Setting

# As shares of the maturity. A spot near the boundary meets it soon, and long first steps would bias its Greeks.
_FIRST_STEPS = 0.1 * (np.arange(1, 13) / 12) ** 2


class EarlyExercise(Option):
    """Pays on exercise what a `Basket` with the same `on` and `weights` would pay at maturity."""

    strike: Array = field(batchable(REAL.but(typical=STRIKE.typical)))
    maturity: Array = field(batchable(TIME))

    many_assets = True
    exercises_early = True
    is_american: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        name = type(self).__name__
        if self.payment is not None:
            raise refuse(f"{name} payment", self.payment, "exercise pays at once: leave it out")
        if vars(self)["weights"] is None and not is_traced(self.strike) and np.min(self.strike) < 0:
            batchable(STRIKE).but(hint="only a spread, with weights, may have less").coerce(
                f"{name} strike", self.strike
            )

    @abstractmethod
    def looks(self) -> Event:
        """When, after today, a path may exercise."""

    def events(self) -> tuple[Event, ...]:
        return Event(EVERY_STEP, None), self.looks()

    def grows_with_spot(self) -> bool:
        return is_long_an_asset(self)

    def prepare(self, setting: Setting) -> NoReturn:
        raise AssertionError("paths run a variant that follows a policy")

    def value(self, terms: PyTree, state: PyTree, now: Now) -> NoReturn:
        raise AssertionError("paths run a variant that follows a policy")


class American(EarlyExercise):
    """A call or put that may be exercised at any time from today to maturity.

    With several assets, `on` and `weights` are as in `Basket`.

    >>> American("put", strike=[90, 100], maturity=1).strike
    array([ 90., 100.])
    """

    on: str = field(Basket.rules["on"], default="sum")
    weights: Array = field(Basket.rules["weights"], default=None)

    is_american = True

    def events(self) -> tuple[Event, ...]:
        return Event(_FIRST_STEPS, None, in_shares=True), *super().events()

    def looks(self) -> Event:
        # A call is exercised just before a dividend, and a put just after.
        return Event(EVERY_STEP, None, after_jumps=self.kind == "put")

    def steps_per_year(self, model: Any, paths: int) -> Array:
        """Fitted so that the dates' bias, after `Outlook.value` corrects it, is under half a standard error."""
        xp = jnp if is_traced(self, model) else np
        rate = xp.max(
            xp.asarray([xp.abs(each).max() for each in rates_in((model.rate, getattr(model, "dividend_yield", 0.0)))])
        )
        pull = rate * self.maturity**0.5 / (xp.min(model.typical_vol(self.maturity)) + 1e-6)
        return (8 + paths ** (1 / 3) * xp.clip(pull / 0.3, 0.3, 30) ** (2 / 3)) / (self.maturity + 1e-9)

    def time_to_first_look(self) -> float:
        # Gamma jumps at the boundary, so its step must be short.
        return self.maturity / 16


class Bermudan(EarlyExercise):
    """A call or put that may be exercised on the dates of `exercise`, and at maturity. A date of 0 is today.

    With several assets, `on` and `weights` are as in `Basket`.

    >>> Bermudan("put", strike=40, maturity=1, exercise=50).exercise
    50
    """

    exercise: Any = field(Schedule())
    on: str = field(Basket.rules["on"], default="sum")
    weights: Array = field(Basket.rules["weights"], default=None)

    def looks(self) -> Event:
        return Event(self.exercise, None)
