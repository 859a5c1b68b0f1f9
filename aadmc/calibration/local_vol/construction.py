"""Builds a `LocalVol` from quotes, one expiry after another."""

import functools
from typing import Any

import numpy as np

from aadmc.calibration.local_vol import arbitrage, repricing
from aadmc.calibration.local_vol.forwards import Forwards
from aadmc.calibration.local_vol.knots import hats, place_knots
from aadmc.calibration.local_vol.period import Period, Trial
from aadmc.calibration.local_vol.sensitivity import Sensitivity
from aadmc.calibration.local_vol.targets import Targets
from aadmc.core.rules import InputError, refuse
from aadmc.core.types import Array, is_traced
from aadmc.market.quotes import VolQuotes
from aadmc.models.local_vol import LocalVol
from aadmc.models.model import Model

# The vol jumps after each expiry, over this share of it. Float32 tells the two times apart, and a simulation does not.
_JUMP = 5e-7
# A fit has failed if an expiry's rms error is more than this share of its vols.
_WORST_MISS = 0.03


class Construction:
    """A local vol that was built from quotes, and how well it reprices them."""

    def __init__(self, targets: Targets, forwards: Forwards) -> None:
        fitted = np.unique(targets.expiry[targets.is_fitted])
        groups = [np.flatnonzero(targets.is_fitted & (targets.expiry == number)) for number in fitted]
        log_strikes = [np.log(np.unique(targets.quotes.strikes[chosen])) for chosen in groups]
        ends = targets.expiries[fitted]
        nodes, knots = place_knots(log_strikes, ends)

        #: A sentence for each slight arbitrage, which the fit passes through.
        self.arbitrage = arbitrage.refuse_gross(
            [
                each
                for chosen in groups
                for find in (arbitrage.repeats, arbitrage.butterflies)
                for each in find(targets, chosen)
            ]
        )
        #: Whether every expiry's search reached a minimum, and that minimum is near its quotes.
        self.converged = True
        self._periods: list[Period] = []
        self._log_vols: list[Array] = []
        self._fit_periods(targets, groups, knots)

        rows = [(own, np.exp(log_vols)) for own, log_vols in zip(knots, self._log_vols, strict=True)]
        #: For each period: [node, knot], the derivative of the grid's vols in the log-vols.
        self._to_nodes = [hats(own, nodes) * vols for own, vols in rows]
        times = np.column_stack([np.append(0.0, ends[:-1]) * (1 + _JUMP), ends]).ravel()
        vols = np.repeat([np.interp(nodes, *row) for row in rows], 2, axis=0)
        market = {"dividend_yield": forwards.dividend_yield, "dividends": forwards.dividends}
        self.model = LocalVol(forwards.spot, forwards.rate, times, np.exp(nodes), vols, **market)

        period_of = np.searchsorted(ends[:-1], targets.expiries)
        #: For each quote: the model's implied vol less the quoted one.
        self.residuals = repricing.residuals(targets, forwards.spot, [rows[at] for at in period_of])
        #: For each quote: False if it has no weight, or is too far from the money to have a price.
        self.is_fitted = targets.is_fitted

    def _fit_periods(self, targets: Targets, groups: list[Array], knots: list[Array]) -> None:
        trial: Trial | None = None
        done = 0
        for chosen, own in zip(groups, knots, strict=True):
            start, since = targets.dupire.today(), 0.0
            if trial is not None:
                start, since = trial.values, self._periods[-1].expiry
                self.arbitrage += arbitrage.refuse_gross(arbitrage.calendars(targets, chosen, self._periods[-1], trial))
            first, done = done, targets.expiry[chosen[0]] + 1
            steps = [step for each in targets.dupire.steps[first:done] for step in each]
            period = Period(targets, chosen, own, steps, start)
            trial, is_minimum = period.fit(since)
            self.converged &= is_minimum and period.miss(trial) < _WORST_MISS
            self._periods.append(period)
            self._log_vols.append(trial.log_vols)

    @functools.cached_property
    def _sensitivity(self) -> Sensitivity:
        return Sensitivity(self._periods, self._log_vols)

    def pull_back(self, gradient: Array) -> Array:
        """From derivatives [..., time, spot] in `model.vols`, to derivatives [..., quote] in the quoted vols."""
        gradient, shape = np.asarray(gradient, float), self.model.vols.shape
        if gradient.shape[-2:] != shape:
            raise refuse("The shape of gradient", gradient.shape, f"it must end in that of the model's vols, {shape}")
        by_period = gradient.reshape(-1, shape[0] // 2, 2, shape[1]).sum(axis=2)
        by_knot = np.hstack([by_period[:, at] @ to_nodes for at, to_nodes in enumerate(self._to_nodes)])
        return self._sensitivity.pull_back(by_knot).reshape(*gradient.shape[:-2], len(self.residuals))


def construct(quotes: VolQuotes, market: Model, weights: Any = None) -> Construction:
    """The local vol that reprices `quotes`, with the spot, rate and dividends of `market`, any one-asset model.

    `weights` multiply the squared errors within each expiry, and a weight of 0 leaves a quote out.

    >>> import aadmc as am
    >>> quotes = am.VolQuotes(maturities=[1, 1, 1], strikes=[80, 100, 120], vols=[0.24, 0.2, 0.18])
    >>> built = construct(quotes, am.BlackScholes(spot=100, vol=0.2, rate=0.0))
    >>> built.converged, bool(abs(built.residuals).max() < 1e-5), built.arbitrage
    (True, True, [])
    """
    if not isinstance(quotes, VolQuotes):
        raise refuse("quotes", quotes, "local vol is built from VolQuotes(maturities, strikes, vols)")
    if is_traced(quotes, market, weights):
        raise InputError(
            "Local vol is built from plain numbers, but the quotes, the market or the weights are traced:"
            " build it outside jit, grad and vmap, and take risk to the quotes from the fit"
        )
    forwards = Forwards(market)
    return Construction(Targets(quotes, forwards, weights), forwards)
