"""The Black-Scholes vol that gives a price."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.batch import batch_shape
from aadmc.core.guarded import ratio, root
from aadmc.core.rules import refuse
from aadmc.core.types import Array, is_traced
from aadmc.engines.batches import in_chunks
from aadmc.engines.formulas.vanillas import horizon
from aadmc.engines.implied.black import implied_deviation
from aadmc.engines.implied.search import search
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.engines.trees.binomial import Binomial, tree_batch
from aadmc.engines.trees.programs import Programs
from aadmc.market.curves import log_discount
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.model import Model
from aadmc.products.european import European
from aadmc.products.product import Product

_FORMULA_CHUNK = 256
# This many deviations out of the money, a tree's tail is too thin to trust.
_WING = 4.0
# Out there, early exercise adds next to nothing unless the carry is more than this share of the way to the strike.
_SLIGHT_CARRY = 0.25


def implied_vol(price: Array, product: Product, model: Model, *, steps: int = 500) -> jax.Array:
    """The flat vol at which `product` is worth `price` under `model`, a `BlackScholes` whose own vol is ignored.

    Arrays broadcast as for `Binomial`. A price that no vol gives, or that many do, yields NaN with derivatives of 0,
    and leaves the other entries alone. It works under `jit`, `grad`, `jvp` and `vmap`.

    A `European` with no cash dividends inverts Black's formula. Anything else inverts `Binomial(steps)`.

    >>> import aadmc as am
    >>> vols = am.implied_vol([10.450584, 4.0], am.European("call", 100, 1), am.BlackScholes(100, 0.5, 0.05))
    >>> np.round(np.asarray(vols), 6)
    array([0.2, nan])
    """
    engine, price = Binomial(steps), _checked_price(price)
    if type(model) is BlackScholes:
        model = model.with_leaves({"vol": 0.0})
    tree_batch(product, model)
    try:
        np.broadcast_shapes(shape := batch_shape(product, model), price.shape)
    except ValueError:
        raise refuse("The shape of price", price.shape, f"it must broadcast with the options, {shape}") from None
    batch = tree_batch(product, model, price)
    packing, by_formula = batch.packing, type(product) is European and vars(model)["dividends"] is None

    def solve(rows: Array, platform: str | None, slopes: bool) -> Array:
        inversion = _inversion_for(packing.padded, None if by_formula else engine.valuation(batch, platform).programs)
        function = inversion.with_slopes if slopes else inversion.vols
        table = in_chunks(function, inversion.chunk, packing.pack(rows[:, :-1]), rows[:, -1:])
        return table[:, np.array([0, *1 + packing.positions, -1])] if slopes else table[:, 0]

    vols, with_slopes = (functools.partial(solve, slopes=slopes) for slopes in (False, True))
    return batch.differentiable(vols, with_slopes, "implied_vol has first derivatives only")


def _checked_price(price: Any) -> Array:
    """Any real numbers: a missing or impossible quote is an entry's own affair."""
    expected = "it must be a number or an array of them, and comes before the product and the model"
    try:
        array = jnp.asarray(price) if is_traced(price) else np.asarray(price)
    except (ValueError, TypeError):
        raise refuse("price", price, expected) from None
    if array.dtype.kind not in "fiu":
        raise refuse("price", price, expected)
    return array if array.dtype.kind == "f" else array.astype(float)


class _Inversion:
    """Compiled functions of rows of padded inputs, and of a column of prices. With no tree they are Black's."""

    def __init__(self, padded: Form, tree: Programs | None) -> None:
        self.padded, self.tree = padded, tree
        self.chunk = _FORMULA_CHUNK if tree is None else tree.chunk
        self.is_vol = np.arange(padded.size) == padded.unpack(np.arange(padded.size))[1].vol
        self.vols = jit_quickly(lambda rows, prices: self._solve(rows, prices[:, 0])[0][:, None])
        self.with_slopes = jit_quickly(self._with_slopes)

    def _european(self, row: Array, price: Array) -> tuple[Array, tuple[Array, Array]]:
        """Black's vol on the forward net of dividends, whether that is in the wing, and whether it holds there."""
        product, model = self.padded.unpack(row)
        market, paid = horizon(product, model), 0.0
        if model.dividends is not None:
            times = model.dividends.times.values
            due = model.dividends.times.live & (times <= product.maturity)
            carry = log_discount(model.rate, times) - log_discount(model.dividend_yield, times)
            paid = (due * model.dividends.amounts.values * jnp.exp(carry)).sum() / model.spot
        forward = market.forward * (1 - paid)
        deviation = implied_deviation(product.sign, forward, product.strike, price / market.discount)
        known = (product.maturity > 0) & ~jnp.isnan(deviation)
        vol = jnp.where(known, ratio(jnp.where(known, deviation, 0.0), root(product.maturity)), math.nan)

        distance = product.sign * jnp.log(product.strike / forward)
        in_wing = (distance > _WING * deviation) & (product.sign * (product.strike - model.spot) > 0)
        return vol, (in_wing, (paid == 0) & (-product.sign * market.carry < _SLIGHT_CARRY * distance))

    def _solve(self, rows: Array, prices: Array) -> tuple[Array, Array]:
        """Each vol, and whether it is Black's."""
        european, (in_wing, holds) = jax.vmap(self._european)(rows, prices)
        if (tree := self.tree) is None:
            return european, jnp.ones_like(holds)

        def prices_at(vols: Array) -> Array:
            return tree.prices(*[self._at(rows, vols)] * 2)[:, 0]

        product, model = self.padded.unpack(rows)
        found = search(prices_at, prices, european, product.strike + model.spot, in_wing | (product.maturity == 0))
        return jnp.where(in_wing & holds, european, found), in_wing & holds

    def _with_slopes(self, rows: Array, prices: Array) -> Array:
        """Each vol, then its derivative in each input and in the price, by the implicit function theorem."""
        vols, is_black = self._solve(rows, prices[:, 0])
        slopes = jnp.column_stack(jax.vmap(jax.grad(self._european, (0, 1), has_aux=True))(rows, prices[:, 0])[0])
        if self.tree is not None:
            gradient = self.tree.figures(self._at(rows, jnp.where(vols > 0, vols, 0.2)))[:, 1 : 1 + self.padded.size]
            vega = (gradient * self.is_vol).sum(axis=1, keepdims=True)
            on_tree = jnp.column_stack([-gradient * ~self.is_vol, jnp.ones_like(vols)]) * ratio(1.0, vega)
            slopes = jnp.where(is_black[:, None], slopes, on_tree)
        return jnp.column_stack([vols, jnp.where(vols[:, None] > 0, slopes, 0.0)])

    def _at(self, rows: Array, vols: Array) -> Array:
        return jnp.where(self.is_vol, vols[:, None], rows)


_inversion_for = functools.lru_cache(maxsize=24)(_Inversion)
