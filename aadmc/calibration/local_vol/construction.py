"""A `LocalVol` built from quotes, with its errors and its derivative in them."""

import functools
from typing import Any

import numpy as np

from aadmc.calibration.local_vol import repricing
from aadmc.calibration.local_vol.bootstrap import Fitted, bootstrap
from aadmc.calibration.local_vol.forwards import Forwards
from aadmc.calibration.local_vol.knots import hats, subdivided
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
        nodes, self._fits, sentences = bootstrap(targets)
        nodes, ends = subdivided(nodes), np.array([each.period.expiry for each in self._fits])
        rows = [(each.period.knots, np.exp(each.log_vols)) for each in self._fits]
        #: For each period: [node, knot], the derivative of the grid's vols in the log-vols.
        self._to_nodes = [hats(knots, nodes) * vols for knots, vols in rows]

        times = np.column_stack([np.append(0.0, ends[:-1]) * (1 + _JUMP), ends]).ravel()
        vols = np.repeat([np.interp(nodes, *row) for row in rows], 2, axis=0)
        self.model = LocalVol(
            forwards.spot,
            forwards.rate,
            times,
            np.exp(nodes),
            vols,
            forwards.dividend_yield,
            dividends=forwards.dividends,
        )
        period_of: Array = np.searchsorted(ends[:-1], targets.expiries)
        #: For each quote: the model's implied vol less the quoted one.
        self.residuals = repricing.residuals(targets, forwards.spot, [rows[at] for at in period_of])
        #: For each quote: False if it has no weight, or is too far from the money to have a price.
        self.is_fitted = targets.is_fitted
        #: Why the fit has failed, or None.
        self.failure = next(filter(None, map(_failure, self._fits)), None)
        self.converged = self.failure is None
        #: A sentence for each slight arbitrage, which the fit passes through.
        self.arbitrage = sentences

    @functools.cached_property
    def _sensitivity(self) -> Sensitivity:
        for period in (each.period for each in self._fits if not each.is_minimum):
            raise InputError(
                f"The local vol did not converge at maturity {period.expiry:g}, so it has no derivative in the quotes:"
                " correct or drop the quotes there with the largest residuals"
            )
        return Sensitivity(self._fits)

    def pull_back(self, gradient: Array) -> Array:
        """From derivatives [..., time, spot] in `model.vols`, to derivatives [..., quote] in the quoted vols."""
        gradient, shape = np.asarray(gradient, float), self.model.vols.shape
        if gradient.shape[-2:] != shape:
            raise refuse("The shape of gradient", gradient.shape, f"it must end in that of the model's vols, {shape}")
        by_period = gradient.reshape(-1, shape[0] // 2, 2, shape[1]).sum(axis=2)
        by_knot = np.hstack([by_period[:, at] @ to_nodes for at, to_nodes in enumerate(self._to_nodes)])
        return self._sensitivity.pull_back(by_knot).reshape(*gradient.shape[:-2], len(self.residuals))


def _failure(fit: Fitted) -> str | None:
    if not fit.is_minimum:
        return f"the search stalled at maturity {fit.period.expiry:g}"
    if fit.miss > _WORST_MISS:
        return f"the best smooth surface misses the vols at maturity {fit.period.expiry:g} by {fit.miss:.1%} rms"
    return None


def construct(quotes: VolQuotes, market: Model, weights: Any = None) -> Construction:
    """The local vol that reprices `quotes`, with the spot, rate and dividends of `market`, any one-asset model.

    `weights`, which the caller has checked, multiply the squared errors within each expiry. 0 leaves a quote out.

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
