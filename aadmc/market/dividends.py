"""Cash dividends."""

from typing import Any

from aadmc.core.inputs import field
from aadmc.core.rules import Number, Schedule, refuse
from aadmc.core.types import Array
from aadmc.market.pillars import Pillars


class CashDividends(Pillars):
    """On each ex-date the spot drops by the amount, though not below zero. Nothing is escrowed.

    A product that observes on an ex-date sees the spot after the drop. With several assets,
    `amounts[time, asset]` holds 0 where an asset pays nothing.
    """

    times: Any = field(Schedule(may_be_empty=True))
    amounts: Array = field(Number(low=0.0, ndims=(1, 2), padded=True, typical=0.01))

    def check(self) -> None:
        if isinstance(self.times, int):
            raise refuse("CashDividends times", self.times, "it must be a list of times")
        self.check_length("amounts")
