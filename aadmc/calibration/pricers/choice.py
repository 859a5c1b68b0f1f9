"""Which engine values which quote."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aadmc.calibration.parameters import Parameters
from aadmc.calibration.price_quotes import Quotes
from aadmc.calibration.pricers.formula import by_formula, curve_vols
from aadmc.calibration.pricers.pricer import Pricer, Valued, Vanillas, joined
from aadmc.calibration.pricers.strip import by_strip
from aadmc.calibration.pricers.vols import OutOfTheMoney
from aadmc.calibration.sections import AnyEngine, Revaluation
from aadmc.core.rules import InputError
from aadmc.core.types import Array
from aadmc.engines.analytic import Analytic
from aadmc.engines.formulas.catalogue import formula_for
from aadmc.engines.monte_carlo import MonteCarlo
from aadmc.engines.trees.binomial import Binomial, tree_batch
from aadmc.market.quotes import VolQuotes
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.model import Model
from aadmc.products.european import European
from aadmc.products.product import Product

_TREE_STEPS = 500
_PATHS = 2**17


class Pricers:
    """Makes the pricer of some quotes. `engine` values them all, or by default each has the best that can."""

    def __init__(self, quotes: Quotes, model: Model, parameters: Parameters, engine: AnyEngine | None) -> None:
        self._quotes, self._parameters = quotes, parameters
        products = (European("call", 1.0, 1.0),) if isinstance(quotes, VolQuotes) else quotes.products
        self._engines = [engine or _best_engine(product, model) for product in products]
        self.engines = tuple(dict.fromkeys(self._engines))
        self.simulates = any(isinstance(each, MonteCarlo) for each in self.engines)
        self.is_exact = all(isinstance(each, Analytic) for each in self.engines)

    def around(self, anchor: Model) -> Pricer:
        """A pricer whose simulations keep the steps that suit `anchor`, so that its values move smoothly."""
        quotes = self._quotes
        if isinstance(quotes, VolQuotes):
            options = OutOfTheMoney(quotes, anchor)
            prices = self._of_vanillas(self.engines[0], options.vanillas, anchor)
            if self.is_exact and type(anchor) is BlackScholes:
                return by_formula(curve_vols, options.vanillas, self._parameters)
            return options.in_vols(prices)
        plain: dict[int, Any] = {
            at: each for at, each in enumerate(quotes.products) if type(each) is European and each.payment is None
        }
        parts = [
            ([at], self._of_product(engine, product, anchor))
            for at, (engine, product) in enumerate(zip(self._engines, quotes.products, strict=True))
            if at not in plain
        ]
        if own := list(plain):
            signs = np.array([each.sign for each in plain.values()])
            vanillas = Vanillas(signs, quotes.strikes[own], quotes.maturities[own])
            parts.append((own, self._of_vanillas(self._engines[own[0]], vanillas, anchor)))
        return joined(parts)

    def _of_vanillas(self, engine: AnyEngine, vanillas: Vanillas, anchor: Model) -> Pricer:
        if isinstance(engine, Analytic):
            return by_formula(formula_for(European("call", 1.0, 1.0), anchor).price, vanillas, self._parameters)
        if isinstance(engine, MonteCarlo):
            return by_strip(engine, vanillas, self._parameters, anchor)
        products = map(European, vanillas.kinds.tolist(), vanillas.strikes, vanillas.maturities)
        return joined([([at], self._of_product(engine, product, anchor)) for at, product in enumerate(products)])

    def _of_product(self, engine: AnyEngine, product: Product, anchor: Model) -> Pricer:
        revaluation, free = Revaluation(engine, product, anchor), self._parameters.free

        def value(numbers: Array) -> Valued:
            sections = revaluation.at(numbers)
            means, errors = sections.summary_of(np.column_stack([sections.prices, sections.of_model[:, free]]))
            return Valued.of(means[:1], means[None, 1:], errors[:1])

        return value


def _best_engine(product: Product, model: Model) -> AnyEngine:
    if _accepts(formula_for, product, model):
        return Analytic()
    return Binomial(_TREE_STEPS) if _accepts(tree_batch, product, model) else MonteCarlo(_PATHS, dtype="float64")


def _accepts(check: Callable[[Product, Model], Any], product: Product, model: Model) -> bool:
    try:
        check(product, model)
    except InputError:
        return False
    return True
