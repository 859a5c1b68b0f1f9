"""Quoted implied vols."""

import numpy as np

from aadmc.core.inputs import Inputs, field
from aadmc.core.rules import LEVEL, TIME, VOL, InputError, refuse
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

    def __post_init__(self) -> None:
        try:
            super().__post_init__()
        except InputError as error:
            refusal = error
        else:
            return
        self._refuse_a_vol_by_name()
        raise refusal

    def _refuse_a_vol_by_name(self) -> None:
        """A maturity and a strike find a bad vol in a table sooner than its index does."""
        vols, terms = np.asarray(self.vols, object), (self.maturities, self.strikes)
        if vols.ndim == 1 and all(np.shape(np.asarray(each, object)) == vols.shape for each in terms):
            for name in ("maturities", "strikes"):
                self.rules[name].coerce(f"VolQuotes {name}", getattr(self, name))
            for at, vol in enumerate(vols):
                VOL.but(positive=True).coerce(f"The vol of {self.name_of(at)}", vol)

    def check(self) -> None:
        for name in ("strikes", "vols"):
            if np.shape(getattr(self, name)) != np.shape(self.maturities):
                fix = f"it must have one entry for each of the {len(self)} maturities"
                raise refuse(f"VolQuotes {name}", getattr(self, name), fix)

    def __len__(self) -> int:
        return len(self.maturities)

    def name_of(self, index: int) -> str:
        return name_of_quote(index, self.maturities[index], self.strikes[index])


def name_of_quote(index: int, maturity: float, strike: float, style: str = "") -> str:
    terms = [style, f"maturity {maturity:g}", "" if np.isnan(strike) else f"strike {strike:g}"]
    return f"quote {index} ({', '.join(filter(None, terms))})"
