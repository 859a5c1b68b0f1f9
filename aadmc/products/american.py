"""Calls and puts that may be exercised early."""

from typing import Any, NoReturn

import numpy as np

from aadmc.core.batch import batchable
from aadmc.core.inputs import field
from aadmc.core.protocol import Now
from aadmc.core.rules import REAL, STRIKE, TIME, Schedule, refuse
from aadmc.core.types import Array, PyTree, is_traced
from aadmc.products.basket import Basket
from aadmc.products.option import Option
from aadmc.products.product import Setting


class EarlyExercise(Option):
    """Pays on exercise what a `Basket` with the same `on` and `weights` would pay at maturity."""

    strike: Array = field(batchable(REAL.but(typical=STRIKE.typical)))
    maturity: Array = field(batchable(TIME))

    many_assets = True

    def check(self) -> None:
        super().check()
        name = type(self).__name__
        if self.payment is not None:
            raise refuse(f"{name} payment", self.payment, "exercise pays at once: leave it out")
        if vars(self)["weights"] is None and not is_traced(self.strike) and np.min(self.strike) < 0:
            batchable(STRIKE).but(hint="only a spread, with weights, may have less").coerce(
                f"{name} strike", self.strike
            )

    def prepare(self, setting: Setting) -> NoReturn:
        self._refuse_paths()

    def value(self, terms: PyTree, state: PyTree, now: Now) -> NoReturn:
        self._refuse_paths()

    def _refuse_paths(self) -> NoReturn:
        raise refuse("product", type(self).__name__, "MonteCarlo does not price early exercise: use Binomial(steps)")


class American(EarlyExercise):
    """A call or put that may be exercised at any time from today to maturity.

    With several assets, `on` and `weights` are as in `Basket`.

    >>> American("put", strike=[90, 100], maturity=1).strike
    array([ 90., 100.])
    """

    on: str = field(Basket.rules["on"], default="sum")
    weights: Array = field(Basket.rules["weights"], default=None)


class Bermudan(EarlyExercise):
    """A call or put that may be exercised on the dates of `exercise`, and at maturity. A date of 0 is today.

    With several assets, `on` and `weights` are as in `Basket`.

    >>> Bermudan("put", strike=40, maturity=1, exercise=50).exercise
    50
    """

    exercise: Any = field(Schedule())
    on: str = field(Basket.rules["on"], default="sum")
    weights: Array = field(Basket.rules["weights"], default=None)
