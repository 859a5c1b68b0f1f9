"""The change of variable that takes rates and dividends out of the forward equation."""

import jax
import numpy as np

from aadmc.core.rules import refuse
from aadmc.core.types import Array, PyTree
from aadmc.engines.batches import in_chunks
from aadmc.engines.platform import jit_quickly
from aadmc.market.curves import log_discount
from aadmc.market.dividends import CashDividends
from aadmc.models.model import Model

_CHUNK = 256


@jit_quickly
def _log_growth(times: Array, rate: PyTree, dividend_yield: PyTree) -> Array:
    return log_discount(dividend_yield, times) - log_discount(rate, times)


class Forwards:
    """spot / gross(t) + paid(t) is a martingale that starts at 1, and does not jump at a cash dividend."""

    def __init__(self, market: Model) -> None:
        if not isinstance(market, Model):
            raise refuse("market", market, "it must be a model, such as BlackScholes, that holds the spot and the rate")
        if np.ndim(market.spot) or np.ndim(market.rate):
            name = "spot" if np.ndim(market.spot) else "rate"
            fix = "local vol is built for one asset at a time: give one number"
            raise refuse(f"{type(market).__name__} {name}", getattr(market, name), fix)
        self.spot, self.rate = float(market.spot), market.rate
        self.dividend_yield = getattr(market, "dividend_yield", 0.0)
        self.dividends = getattr(market, "dividends", None)
        cash = CashDividends([], []) if self.dividends is None else self.dividends
        self.ex_dates, self.amounts = cash.times, cash.amounts.ravel()
        self._paid = np.append(0.0, np.cumsum(self.amounts / self.gross(self.ex_dates)))

    def gross(self, times: Array) -> Array:
        """The forward, were there no cash dividends."""
        # A column of under two would be compiled apart.
        column = np.append(times, [0.0, 0.0])[:, None]
        with jax.enable_x64(True):
            growth = in_chunks(lambda chunk: _log_growth(chunk, self.rate, self.dividend_yield), _CHUNK, column)
        return self.spot * np.exp(growth[:-2, 0])

    def paid(self, times: Array) -> Array:
        """The share of the gross forward that cash dividends have taken, up to and including each time."""
        return self._paid[np.searchsorted(self.ex_dates, times, side="right")]
