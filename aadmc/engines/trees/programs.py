"""The compiled functions of one structure of product and model. Each maps rows of padded inputs to rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.figures import headline_of
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.engines.trees.lattice import first_vol
from aadmc.engines.trees.levels import REACH, half_width
from aadmc.engines.trees.prices import tree_prices
from aadmc.engines.trees.rolling import Settings
from aadmc.market.curves import zero_rate

# The most options in a chunk, and about the most bytes that their adjoint may keep.
_CHUNKS = {"cpu": (128, 2**26), "gpu": (16_384, 2**32)}
# Terms of the Black-Scholes equation that cancel to this share leave only rounding.
_CANCELLED = 1e-11


class Programs:
    """`capacity` is the length of the table of exercise dates, or 0."""

    def __init__(self, padded: Form, settings: Settings, capacity: int, platform: str) -> None:
        self.padded, self.settings, self.capacity = padded, settings, capacity
        self.prices, self.figures = jit_quickly(self._prices), jit_quickly(self._figures)
        self.headline = jit_quickly(self._headline, level=0)

        model = padded.unpack(np.zeros(padded.size))[1]
        dividends = 0 if model.dividends is None else len(model.dividends.times.values)
        width = 2 * half_width(settings.steps, REACH * (2 if dividends else 1))
        taped = capacity + dividends + (settings.steps // 2 if settings.backend == "xla" else 0)
        pillars = max((shape[0] for shape in padded.shapes if shape), default=1)
        size = 8 * (width * (taped + 40) + settings.steps * (10 + pillars) + capacity * dividends)
        most, budget = _CHUNKS["cpu" if platform == "cpu" else "gpu"]
        self.chunk = min(most, 1 << max(budget // size, 1).bit_length() - 1)

    def _run(self, rows: Array, anchors: Array, clocks: Array) -> tuple[Array, Any]:
        inputs, anchor = self.padded.unpack(rows), self.padded.unpack(jax.lax.stop_gradient(anchors))
        return tree_prices(inputs, anchor, clocks, self.settings, self.capacity)

    def _prices(self, rows: Array, anchors: Array) -> Array:
        """Each price, on the dates and steps of its anchor."""
        return self._run(rows, anchors, jnp.zeros((len(rows), 2)))[0][:, None]

    def _figures(self, rows: Array) -> Array:
        """Each price, its gradient and its headline Greeks, then gamma, theta and whether it is exercised today."""
        prices, pull_back, (exercised, spot) = jax.vjp(
            lambda moved, clocks: self._run(moved, rows, clocks), rows, jnp.zeros((len(rows), 2)), has_aux=True
        )
        gradient, ageing = pull_back(jnp.ones_like(prices))
        delta = self.padded.unpack(gradient)[1].spot
        gamma = jax.vmap(_gamma)(self.padded.unpack(rows)[1], spot, prices, delta, ageing[:, 1])
        sums = jnp.column_stack([prices, gradient])
        return jnp.column_stack(
            [sums, self._headline(rows, sums), jnp.where(exercised, 0, gamma), ageing[:, 0], exercised]
        )

    def _headline(self, rows: Array, sums: Array) -> Array:
        found = jax.vmap(lambda row, sums: headline_of(self.padded, row, sums[None]))(rows, sums)
        return jnp.column_stack([each[:, 0] for each in jax.tree.leaves(found)])


programs_for = functools.lru_cache(maxsize=24)(Programs)


def _gamma(model: Any, spot: Array, price: Array, delta: Array, ageing: Array) -> Array:
    """Gamma from the Black-Scholes equation, which unlike a difference holds right up to the exercise boundary."""
    rate, variance = zero_rate(model.rate, 0.0), first_vol(model.vol) ** 2
    terms = jnp.stack([rate * price, (zero_rate(model.dividend_yield, 0.0) - rate) * spot * delta, -ageing])
    usable = (variance > 0) & (jnp.abs(terms.sum()) > _CANCELLED * jnp.abs(terms).sum())
    return jnp.where(usable, 2 * terms.sum() / (jnp.where(usable, variance, 1.0) * spot**2), 0.0)
