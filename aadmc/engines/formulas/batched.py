"""A formula over a batch of one-asset inputs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.batch import batch_shape
from aadmc.core.rules import InputError
from aadmc.core.types import Array, is_traced
from aadmc.engines.batches import Batch, in_chunks
from aadmc.engines.engine import check_kinds
from aadmc.engines.figures import given_figures, summarise
from aadmc.engines.formulas.catalogue import Formula, formula_for
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.engines.progress import with_progress
from aadmc.engines.risk import Risk, Run
from aadmc.engines.valuation import finite
from aadmc.models.black_scholes import BlackScholes

_CHUNK = 256


class _Compiled:
    def __init__(self, formula: Formula, padded: Form) -> None:
        def price(row: Array) -> Array:
            return formula.price(*padded.unpack(row))

        def summary(row: Array) -> Array:
            sums = jnp.append(price(row), jax.jacfwd(price)(row))
            return summarise(padded, row, sums[None], np.ones(1, np.int64)).ravel()

        self.prices = jit_quickly(jax.vmap(lambda row: price(row)[None]))
        self.summaries = jit_quickly(jax.vmap(summary))


_compiled = functools.lru_cache(maxsize=32)(_Compiled)


def is_batch(product: Any, model: Any) -> bool:
    check_kinds(product, model)
    if isinstance(model, BlackScholes) and model.has_assets:
        return not np.ndim(model.spot) and bool(batch_shape(product))
    return bool(batch_shape(product, model))


class FormulaBatch:
    def __init__(self, product: Any, model: Any) -> None:
        formula = formula_for(product, model.with_leaves({"spot": 1.0}) if batch_shape(model) else model)
        self.batch = Batch(product, model)
        self.packing = self.batch.packing
        self.compiled = _compiled(formula, self.packing.padded)

    def price(self) -> jax.Array:
        def prices(rows: Array, platform: str | None) -> Array:
            return finite(in_chunks(self.compiled.prices, _CHUNK, self.packing.pack(rows))[:, 0])

        def with_slopes(rows: Array, platform: str | None) -> Array:
            return self._summaries(rows, platform)[:, 0, : 1 + rows.shape[1]]

        refusal = "The price of a batch has first derivatives only. For more, use jax.vmap over single options"
        return self.batch.differentiable(prices, with_slopes, refusal)

    def greeks(self, run: Run) -> Risk:
        columns, headline = given_figures(self.packing)
        summary = self.batch.map(self._summaries, (2, len(columns)), "Differentiate `price`, not `greeks`")
        return Risk(summary, self.packing.given, headline, run)

    def one_by_one(self, method: Callable[..., Risk]) -> Risk:
        """`method` of each entry's product and model, as one result."""
        if is_traced(self.batch.leaves):
            raise InputError("`bump` and order=2 need a batch of plain numbers: call them outside jit, grad and vmap")
        given = self.packing.given
        rows = self.batch.rows(self.batch.leaves).reshape(-1, given.size)
        risks = [method(*given.unpack(row)) for row in with_progress(rows, "Pricing")]
        return Risk.stacked(risks, self.batch.shape)

    def _summaries(self, rows: Array, platform: str | None) -> Array:
        table = in_chunks(self.compiled.summaries, _CHUNK, self.packing.pack(rows))
        return finite(table.reshape(len(rows), 2, table.shape[1] // 2)[..., given_figures(self.packing)[0]])
