"""Quoted prices of any products, and the bounds that no model can break."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from aadmc.calibration.forwards import discounts_of, forwards_of
from aadmc.core.batch import arrays_of, batch_shape
from aadmc.core.rules import REAL, refuse
from aadmc.core.types import Array
from aadmc.market.quotes import MAX_QUOTES, VolQuotes, name_of_quote
from aadmc.models.model import Model
from aadmc.products.american import American, Bermudan
from aadmc.products.asian import Asian
from aadmc.products.barrier import Barrier, DoubleBarrier
from aadmc.products.basket import Basket
from aadmc.products.digital import Digital
from aadmc.products.european import European
from aadmc.products.lookback import Lookback
from aadmc.products.product import Product

_VANILLAS = (European, American, Bermudan)
_BARRIERS = (Barrier, DoubleBarrier)
_ROUNDING = 1e-9


class PriceQuotes:
    """One price for each product. A product that holds a batch stands for its entries, row by row.

    >>> len(PriceQuotes([American("put", [90, 100], 1), Digital("call", 100, 1)], prices=[2.5, 6.1, 0.53]))
    3
    """

    def __init__(self, products: Product | Sequence[Product], prices: Array) -> None:
        listed: Sequence[Any] = products if isinstance(products, list | tuple) else [products]
        for at, product in enumerate(listed):
            if not isinstance(product, Product):
                raise refuse(f"PriceQuotes products[{at}]", product, "it must be a product, such as an American")
        self.products = tuple(entry for product in listed for entry in _entries(product))
        if not 1 <= len(self) <= MAX_QUOTES:
            raise refuse("The number of PriceQuotes products", len(self), f"it must be from 1 to {MAX_QUOTES:,}")
        self.maturities = np.array([product.maturity for product in self.products])
        #: NaN for a product that has none.
        self.strikes = np.array([getattr(product, "strike", None) for product in self.products], float)
        given = np.ravel(np.asarray(prices, object))
        if len(given) != len(self):
            raise refuse("PriceQuotes prices", prices, f"it must have one entry for each of the {len(self)} products")
        self.prices = np.array([REAL.coerce(f"The price of {self.name_of(at)}", each) for at, each in enumerate(given)])
        self.prices.flags.writeable = False

    def __len__(self) -> int:
        return len(self.products)

    def __repr__(self) -> str:
        return f"PriceQuotes(products={list(self.products)!r}, prices={self.prices!r})"

    def name_of(self, index: int) -> str:
        product = self.products[index]
        style = f"{type(product).__name__} {getattr(product, 'kind', '')}".strip()
        return name_of_quote(index, self.maturities[index], self.strikes[index], style)

    def check_bounds(self, market: Model | None, weights: Array) -> None:
        """Refuse a price that is an arbitrage on its own. With no one-asset `market`, only signs are known."""
        if market is not None:
            forwards = forwards_of(market, self.maturities)
            discounts = discounts_of(market, np.array([product.payment_time for product in self.products]))
        for at, (product, price) in enumerate(zip(self.products, self.prices, strict=True)):
            least, most = _least_sign(product), math.inf
            if market is not None and getattr(product, "weights", None) is None:
                low, most = _bounds(product, float(market.spot), forwards[at], discounts[at])
                least = max(least, low)
            if weights[at] and not least - _ROUNDING * (1 + abs(least)) <= price <= most + _ROUNDING * (1 + abs(most)):
                side = f"less than {least:.6g}" if price < least else f"more than {most:.6g}"
                fix = f"no model gives {side} without arbitrage: check the quote, the spot and the rates, or drop it"
                raise refuse(f"The price of {self.name_of(at)}", price, fix)


Quotes = VolQuotes | PriceQuotes


def quoted_values(quotes: Quotes) -> Array:
    return quotes.vols if isinstance(quotes, VolQuotes) else quotes.prices


def _entries(product: Product) -> list[Product]:
    shape = batch_shape(product)
    arrays = {name: np.broadcast_to(value, shape) for name, value in arrays_of(product)}
    if not arrays:
        return [product]
    if hasattr(product, "kind"):
        arrays["kind"] = np.broadcast_to(product.kind, shape)
    return [product.replace(**{name: each[at].item() for name, each in arrays.items()}) for at in np.ndindex(shape)]


def _least_sign(product: Product) -> float:
    """Types match exactly here and below, since a subclass may change the payoff."""
    is_option = type(product) in (*_VANILLAS, *_BARRIERS, Asian, Basket, Lookback, Digital)
    return 0.0 if is_option and min(getattr(product, name, 0.0) for name in ("rebate", "payout")) >= 0 else -math.inf


def _bounds(product: Product, spot: float, forward: float, discount: float) -> tuple[float, float]:
    if type(product) is Digital:
        return min(product.payout * discount, 0.0), max(product.payout * discount, 0.0)
    if not isinstance(product, (*_VANILLAS, *_BARRIERS)) or type(product) not in (*_VANILLAS, *_BARRIERS):
        return -math.inf, math.inf
    least = discount * product.sign * (forward - product.strike)
    most = discount * (forward if product.kind == "call" else product.strike)
    if isinstance(product, _BARRIERS):
        return -math.inf, most + max(getattr(product, "rebate", 0.0), 0.0) * max(discount, 1.0)
    if product.exercises_early:
        most = max(most, spot if product.kind == "call" else product.strike)
    return max(least, product.sign * (spot - product.strike)) if type(product) is American else least, most
