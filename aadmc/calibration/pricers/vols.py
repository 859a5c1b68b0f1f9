"""From the prices of vanillas to their implied vols."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.calibration.forwards import discounts_of, forwards_of
from aadmc.calibration.pricers.pricer import Pricer, Valued, Vanillas
from aadmc.core.rules import refuse
from aadmc.core.types import Array
from aadmc.engines.batches import in_chunks
from aadmc.engines.implied.black import implied_deviation
from aadmc.engines.platform import jit_quickly
from aadmc.market.quotes import VolQuotes
from aadmc.models.model import Model

_CHUNK = 128
# A price within this share of the forward from a bound is rounding, and its vol would be noise.
_RESOLUTION = 1e-11


class OutOfTheMoney:
    """The option of each vol quote whose price is all time value, and Black's formula on its forward."""

    def __init__(self, quotes: VolQuotes, market: Model) -> None:
        self._forwards, self._discounts = (
            forwards_of(market, quotes.maturities),
            discounts_of(market, quotes.maturities),
        )
        for at in np.flatnonzero(self._forwards <= 0):
            fix = "an implied vol needs one above 0: the dividends must be worth less than the spot"
            raise refuse(f"The forward of {quotes.name_of(int(at))}", self._forwards[at], fix)
        self.vanillas = Vanillas(
            np.where(quotes.strikes < self._forwards, -1.0, 1.0), quotes.strikes, quotes.maturities
        )

    def in_vols(self, pricer: Pricer) -> Pricer:
        signs, strikes, maturities = self.vanillas
        ceiling = np.minimum(self._forwards, strikes)

        def value(numbers: Array) -> Valued:
            prices = pricer(numbers)
            payoffs = prices.values / self._discounts
            held = np.clip(payoffs, _RESOLUTION * ceiling, (1 - _RESOLUTION) * ceiling)
            table = in_chunks(_deviations, _CHUNK, np.column_stack([signs, self._forwards, strikes, held]))
            vols, slopes = table.T / np.sqrt(maturities)
            by_price = (held == payoffs) * slopes / self._discounts
            return Valued(
                vols,
                by_price * prices.errors,
                lambda: by_price[:, None] * prices.slopes(),
                lambda weights: prices.pull_back(by_price * weights),
                held != payoffs,
            )

        return value


@jit_quickly
def _deviations(table: Array) -> Array:
    """Each row's implied deviation, and its slope in the payoff."""
    *terms, payoffs = table.T
    deviation_of = functools.partial(implied_deviation, *terms)
    return jnp.column_stack(jax.jvp(deviation_of, (payoffs,), (jnp.ones_like(payoffs),)))
