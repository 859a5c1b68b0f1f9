"""The forwards and discount factors of any one-asset model."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.batches import in_chunks
from aadmc.engines.platform import jit_quickly
from aadmc.market.curves import log_discount
from aadmc.models.model import Model

_CHUNK = 256


def forwards_of(market: Model, times: Array) -> tuple[Array, Array]:
    """The forward net of cash dividends, and the discount factor, at each time. It needs JAX's 64-bit mode."""
    dividends = getattr(market, "dividends", None)
    dates, amounts = (np.zeros(0),) * 2 if dividends is None else (dividends.times, dividends.amounts)
    curves = market.rate, getattr(market, "dividend_yield", 0.0)
    logs = in_chunks(lambda chunk: _log_discounts()(chunk, curves), _CHUNK, np.append(times, dates)[:, None])
    growth, discounts = np.exp(logs[:, 1] - logs[:, 0]), np.exp(logs[: len(times), 0])
    paid = (dates <= times[:, None]) @ (amounts / growth[len(times) :])
    return (market.spot - paid) * growth[: len(times)], discounts


@functools.cache
def _log_discounts() -> Any:
    return jit_quickly(lambda times, curves: jnp.hstack([log_discount(curve, times) for curve in curves]), level=0)
