"""A local vol built from vol quotes, as a `Fit`."""

from typing import Any

import jax
import numpy as np

from aadmc.calibration.fit import Fit
from aadmc.calibration.local_vol.construction import construct
from aadmc.calibration.requests import check_request, checked_weights
from aadmc.core.rules import LEVEL, refuse
from aadmc.core.types import Array
from aadmc.engines.packing import Form
from aadmc.market.dividends import CashDividends
from aadmc.market.quotes import VolQuotes
from aadmc.models.local_vol import LocalVol
from aadmc.models.model import Model


def local_vol(
    quotes: VolQuotes,
    spot: float,
    rate: Any,
    dividend_yield: Any = 0.0,
    dividends: CashDividends | None = None,
    *,
    weights: Array = None,
) -> Fit:
    """The `LocalVol` that reprices `quotes`, on a grid that suits them. `fit.arbitrage` names any that none could."""
    if not isinstance(quotes, VolQuotes):
        raise refuse("quotes", quotes, "it must be VolQuotes(maturities, strikes, vols): for prices, use calibrate")
    spot = LEVEL.coerce("spot", spot)
    market = LocalVol(spot, rate, [0.0], [spot], [[0.0]], dividend_yield, dividends=dividends)
    check_request(market, quotes)
    return constructed_fit(quotes, market, checked_weights(weights, quotes))


def constructed_fit(quotes: VolQuotes, market: Model, weights: Array) -> Fit:
    with jax.enable_x64(True):
        built = construct(quotes, market, weights)
    form = Form.of(built.model)
    failure = f"{built.failure}: see `residuals` and `arbitrage`"
    return Fit(
        built.model,
        quotes,
        np.asarray(built.residuals),
        converged=bool(built.converged),
        reason="no nearby surface fits measurably better" if built.converged else failure,
        method="the forward equation",
        _pull_back=lambda gradient: np.asarray(built.pull_back(form.unpack(gradient).vols)),
        stderr=np.zeros(len(quotes)),
        arbitrage=tuple(built.arbitrage),
    )
