"""The dates at which one option's tree is cut into segments: dividends, exercise dates and the maturity."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array

# Dates this close, as a share of the maturity, are one date. It allows for rounding to float32.
_SAME = 1e-6


class Dates(NamedTuple):
    """The end of each segment, in order. Entries after `last` repeat the maturity."""

    times: Array
    dividends: Array
    #: Whether the date is one of the contract's exercise dates.
    listed: Array
    last: Array
    dividend_today: Array
    listed_today: Array


def _candidates(inputs: Any, capacity: int) -> tuple[Array, Array]:
    """The times of the dividends, and of a Bermudan's dates. Padding is at -1."""
    product, model = inputs
    paid = exercise = jnp.zeros(0)
    if model.dividends is not None:
        paid = jnp.where(model.dividends.times.live, model.dividends.times.values, -1.0)
    if capacity:
        listed, count = product.exercise
        numbers = np.arange(1.0, capacity + 1)
        exercise = jnp.where(numbers <= count, numbers / count * product.maturity if listed is None else listed, -1.0)
    return paid, exercise


def dates_of(inputs: Any, anchor: Any, capacity: int) -> Dates:
    """The dates of a padded (product, model), in the order that they have in `anchor`.

    `capacity` is the length of the table of exercise dates.
    """
    product, model = inputs
    if model.dividends is None and not capacity:
        return Dates(product.maturity[None], jnp.zeros(1), jnp.ones(1, bool), jnp.int32(0), 0.0, jnp.bool(False))
    paid, exercise = _candidates(anchor, capacity)
    maturity = anchor[0].maturity
    amounts = jnp.zeros(0) if model.dividends is None else model.dividends.amounts.values
    close = _SAME * maturity

    # An exercise date that falls on a dividend joins it.
    together = (jnp.abs(paid[:, None] - exercise) <= close) & (paid[:, None] > 0) & (exercise > 0)
    keys = jnp.concatenate([paid, jnp.where(together.any(0), -1.0, exercise)])
    inner = (keys > 0) & (keys < maturity - close)
    order = jnp.argsort(jnp.append(jnp.where(inner, keys, np.inf), maturity))
    last = inner.sum(dtype=np.int32)

    times = jnp.concatenate([*_candidates(inputs, capacity), product.maturity[None]])[order]
    at_maturity = amounts @ ((paid > 0) & (jnp.abs(paid - maturity) <= close))
    dividends = jnp.concatenate([amounts, jnp.zeros(capacity), at_maturity[None]])[order]
    listed = jnp.concatenate([together.any(1), jnp.ones(capacity + 1, bool)])[order]
    live = np.arange(len(order)) <= last
    return Dates(
        jnp.where(live, times, product.maturity),
        jnp.where(live, dividends, 0.0),
        listed,
        last,
        amounts @ (paid == 0),
        (exercise == 0).any(),
    )
