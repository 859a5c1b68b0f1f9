"""Black's formula between time values and deviations, in NumPy's float64."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from aadmc.core.types import Array
from aadmc.engines.formulas.normal import PEAK_DENSITY
from aadmc.engines.implied.black import implied_deviation
from aadmc.engines.platform import jit_quickly

_CHUNK = 64


@jit_quickly
def _invert(columns: Array) -> Array:
    forward, strike, value = columns
    return implied_deviation(jnp.where(strike < forward, -1.0, 1.0), forward, strike, value)


class Options(NamedTuple):
    """Europeans, in units of the gross forward to their expiry."""

    forwards: Array
    strikes: Array

    def only(self, chosen: Array) -> "Options":
        return Options(self.forwards[chosen], self.strikes[chosen])

    @property
    def levels(self) -> Array:
        """The strikes as levels of the martingale of `Forwards`."""
        return self.strikes + (1 - self.forwards)

    @property
    def moneyness(self) -> Array:
        return np.log(self.strikes / self.forwards)

    def time_values(self, deviations: Array) -> Array:
        low, high = np.minimum(*self), np.maximum(*self)
        centre = -np.abs(self.moneyness) / deviations
        return low * special.ndtr(centre + deviations / 2) - high * special.ndtr(centre - deviations / 2)

    def deviations(self, time_values: Array) -> Array:
        """0 where there is no time value, and NaN where no deviation gives it."""
        count = len(time_values)
        columns = np.ones((3, count + -count % _CHUNK))
        columns[:, :count] = *self, np.maximum(time_values, 0.0)
        with jax.enable_x64(True):
            found = [np.asarray(_invert(columns[:, at : at + _CHUNK])) for at in range(0, count, _CHUNK)]
        return np.concatenate([np.zeros(0), *found])[:count]

    def vegas(self, deviations: Array) -> Array:
        """In the deviation."""
        exponent = (self.moneyness / deviations) ** 2 / 2 + deviations**2 / 8
        return PEAK_DENSITY * np.sqrt(self.forwards * self.strikes) * np.exp(-exponent)

    def log_vega_slopes(self, deviations: Array) -> Array:
        return self.moneyness**2 / deviations**3 - deviations / 4
