"""Quotes, as the deviations that the forward equation must reach."""

from typing import Any

import numpy as np

from aadmc.calibration.local_vol.black import Options
from aadmc.calibration.local_vol.dupire import Dupire
from aadmc.calibration.local_vol.forwards import Forwards
from aadmc.calibration.local_vol.mesh import Mesh, rounded_up
from aadmc.core.rules import InputError, refuse
from aadmc.core.types import Array
from aadmc.market.quotes import VolQuotes

MAX_EXPIRIES = 200
#: This many deviations from the forward, an option is worth under 1e-7 of one at the money.
FAR = 5.0
_DEVIATIONS = (1e-5, 4.0)
# Maturities closer than this share are one expiry.
_SAME_EXPIRY = 1e-5
# The gap in log-vol between the flat vols that are solved for, and the cubic through four of them.
_RUNG = 0.1
_CUBIC = np.linalg.inv(np.vander(np.arange(-1.0, 3.0), increasing=True))


class Targets:
    """Each array has an entry for each quote."""

    def __init__(self, quotes: VolQuotes, forwards: Forwards, weights: Any) -> None:
        self.quotes, self.weights = quotes, np.ones(len(quotes)) if weights is None else np.asarray(weights, float)
        self.expiries, self.expiry = _expiries(quotes.maturities)
        self.maturities = self.expiries[self.expiry]
        gross, paid = (each(self.expiries)[self.expiry] for each in (forwards.gross, forwards.paid))
        if paid.max() >= 1:
            fix = f"by {quotes.name_of(int(paid.argmax()))} they are worth more than the spot: lower them"
            raise refuse("CashDividends amounts", forwards.amounts, fix)
        self.options = Options(1 - paid, quotes.strikes / gross)

        quoted = quotes.vols * np.sqrt(self.maturities)
        for at in np.flatnonzero((quoted < _DEVIATIONS[0]) | (quoted > _DEVIATIONS[1])).tolist():
            fix = "vol · √maturity must be from {:g} to {:g} to build a local vol: drop the quote".format(*_DEVIATIONS)
            raise refuse(f"The vol of {quotes.name_of(at)}", quotes.vols[at], fix)
        self.is_near = np.abs(self.options.moneyness) <= FAR * quoted
        self.is_fitted = self.is_near & (self.weights > 0)
        if not self.is_fitted.any():
            raise InputError(
                f"Every quote with a weight, such as {quotes.name_of(int(self.weights.argmax()))}, is over {FAR:g}"
                f" standard deviations from the forward: check that the strikes suit the spot, {forwards.spot:g}"
            )

        mesh = Mesh(quoted[self.is_near].min(), quoted.max())
        self.dupire = Dupire(mesh, forwards, self.expiries, rounded_up(quotes.vols[self.is_fitted].min()))
        #: The deviation in Black's formula, and its derivative in the quoted vol.
        self.deviations, self.slopes = quoted, np.sqrt(self.maturities)
        self._price_at_flat_vols(np.flatnonzero(self.is_near))

    def _price_at_flat_vols(self, chosen: Array) -> None:
        """A quote's price is that under its own flat vol, as the forward equation finds it.

        That is what a vol means where cash dividends drop the spot. It also cancels most of the equation's own error.
        """
        vols, expiry, options = self.quotes.vols[chosen], self.expiry[chosen], self.options.only(chosen)
        below, along = np.divmod(np.log(vols) / _RUNG, 1)
        rungs = below[:, None] + np.arange(-1, 3)
        reader, ratios = self.dupire.mesh.reader(options.levels), np.zeros(rungs.shape)
        for rung in np.unique(rungs):
            (rows, columns), vol = np.nonzero(rungs == rung), np.exp([rung * _RUNG])
            values, found = self.dupire.today(), np.zeros(len(vols))
            for number, steps in enumerate(self.dupire.steps[: expiry[rows].max() + 1]):
                values = self.dupire.march(values, steps, np.zeros(1), vol)[0]
                found += (expiry == number) * (reader @ values)
            ratios[rows, columns] = options.only(rows).deviations(found[rows]) / vol

        for at in chosen[~(ratios > 0).all(axis=1)].tolist():
            fix = "cash dividends could take the spot to 0 by then, and no vol gives its price: drop the quote"
            raise refuse(f"The vol of {self.quotes.name_of(at)}", self.quotes.vols[at], fix)
        cubics, powers = ratios @ _CUBIC.T, along[:, None] ** np.arange(4)
        ratio, rise = (cubics * powers).sum(axis=1), (cubics[:, 1:] * np.arange(1, 4) * powers[:, :-1]).sum(axis=1)
        self.deviations[chosen], self.slopes[chosen] = vols * ratio, ratio + rise / _RUNG

    def by_strike(self, chosen: Array) -> tuple[Array, Array]:
        """For quotes of one expiry: one quote for each strike, in order, and the weighted mean deviation there."""
        _, first, strike = np.unique(self.quotes.strikes[chosen], return_index=True, return_inverse=True)
        weights = self.weights[chosen]
        return chosen[first], np.bincount(strike, weights * self.deviations[chosen]) / np.bincount(strike, weights)


def _expiries(maturities: Array) -> tuple[Array, Array]:
    """The expiries in order, and each quote's place among them."""
    distinct = np.unique(maturities)
    expiries = distinct[np.diff(distinct, append=np.inf) > _SAME_EXPIRY * distinct]
    if len(expiries) > MAX_EXPIRIES:
        fix = f"local vol takes at most {MAX_EXPIRIES}: round the maturities to the listed expiries"
        raise refuse("The number of different VolQuotes maturities", len(expiries), fix)
    return expiries, np.searchsorted(expiries, maturities)
