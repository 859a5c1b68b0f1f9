"""Quoted implied vols."""

import numpy as np

from aadmc.core.inputs import Inputs, field
from aadmc.core.rules import LEVEL, TIME, VOL, refuse
from aadmc.core.types import Array

MAX_QUOTES = 20_000
_EACH = {"ndims": (1,), "positive": True, "most": MAX_QUOTES}


class VolQuotes(Inputs):
    """Black-Scholes implied vols of European options, with one entry for each quote, in any order.

    >>> len(VolQuotes(maturities=[1, 1, 2], strikes=[90, 110, 100], vols=[0.22, 0.19, 0.2]))
    3
    """

    maturities: Array = field(TIME.but(**_EACH))
    strikes: Array = field(LEVEL.but(**_EACH))
    vols: Array = field(VOL.but(**_EACH))

    def check(self) -> None:
        for name in ("strikes", "vols"):
            if np.shape(getattr(self, name)) != np.shape(self.maturities):
                fix = f"it must have one entry for each of the {len(self)} maturities"
                raise refuse(f"VolQuotes {name}", getattr(self, name), fix)

    def __len__(self) -> int:
        return len(self.maturities)

    def name_of(self, index: int) -> str:
        return f"quote {index} (maturity {self.maturities[index]:g}, strike {self.strikes[index]:g})"
