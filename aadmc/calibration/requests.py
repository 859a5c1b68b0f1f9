"""Checks of what a fit is asked for."""

from typing import Any

import numpy as np

from aadmc.calibration.price_quotes import Quotes
from aadmc.core.rules import InputError, Number, refuse
from aadmc.core.types import Array, is_traced
from aadmc.market.quotes import VolQuotes
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.model import Model


def check_request(model: Any, quotes: Any) -> None:
    if not isinstance(model, Model):
        raise refuse("model", model, "it must be a model or an earlier Fit, and comes before the quotes")
    if not isinstance(quotes, Quotes):
        raise refuse(
            "quotes", quotes, "it must be VolQuotes(maturities, strikes, vols) or PriceQuotes(products, prices)"
        )
    if is_traced(model, quotes):
        raise InputError(
            "A fit needs plain numbers: call it outside jit, grad and vmap. For derivatives use quote_risk"
        )
    if isinstance(model, BlackScholes) and not model.has_assets:
        model.check_assets()
    if isinstance(quotes, VolQuotes) and np.ndim(model.spot):
        raise refuse(f"{type(model).__name__} spot", model.spot, "vol quotes are for one asset: fit each on its own")


def checked_weights(weights: Array, quotes: Quotes) -> Array:
    if weights is None:
        return np.ones(len(quotes))
    weights = Number(low=0.0, ndims=(1,)).coerce("weights", weights)
    if len(weights) != len(quotes):
        raise refuse("weights", weights, f"it must have one entry for each of the {len(quotes)} quotes")
    if not weights.any():
        raise refuse("weights", weights, "at least one must be above 0")
    return weights
