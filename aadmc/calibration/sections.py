"""One product's price and gradient, section by section, from any engine."""

from typing import NamedTuple

import jax
import numpy as np

from aadmc.core.batch import batch_shape
from aadmc.core.rules import refuse
from aadmc.core.types import Array, PyTree
from aadmc.engines.engine import Engine, check_kinds, flatten_inputs
from aadmc.engines.figures import EXACT, Rounding, summarise_sums
from aadmc.engines.packing import Form, ravel
from aadmc.engines.risk import Run
from aadmc.engines.trees.binomial import Binomial
from aadmc.engines.valuation import finite
from aadmc.models.model import Model
from aadmc.products.product import Product

AnyEngine = Engine | Binomial


class Sections(NamedTuple):
    """Sums over each section, which is the first axis."""

    prices: Array
    #: Of the derivative in each of the model's numbers.
    of_model: Array
    #: Of the derivatives in the product, in its own shape.
    of_product: PyTree
    sizes: Array
    rounding: Rounding
    run: Run

    def summary_of(self, sums: Array) -> tuple[Array, Array]:
        """The means and standard errors of any columns of sums over these sections."""
        if len(self.sizes) == 1:
            return sums[0], np.zeros(sums.shape[1])
        means, errors = np.asarray(summarise_sums(sums, self.sizes))
        return means, self.rounding.added_to(errors, np.abs(means))


class Revaluation:
    """Values a product under models near `anchor`, on the draws, steps and exercise policy that suit that one.

    It needs JAX's 64-bit mode.
    """

    def __init__(self, engine: AnyEngine, product: Product, anchor: Model) -> None:
        check_engine(engine)
        check_kinds(product, anchor)
        if shape := batch_shape(product):
            raise refuse(
                f"The shape of this {type(product).__name__}", shape, "it must be one product: take each alone"
            )
        self._engine, self._product, self._form = engine, product, Form.of(anchor)
        if isinstance(engine, Engine):
            self._valuation = engine._valuation(*flatten_inputs(product, anchor), None)

    def at(self, numbers: Array) -> Sections:
        if isinstance(self._engine, Binomial):
            risk = self._engine.greeks(self._product, self._form.unpack(numbers))
            sums = ravel([risk.price, *jax.tree.leaves(risk.gradient)])[None]
            how = np.ones(1), EXACT, risk.run
        else:
            valuation = self._valuation
            sums = valuation.revalue(np.append(valuation.values[: -len(numbers)], numbers), adjoint=True)
            sums = finite(sums[:, np.append(0, 1 + valuation.packing.positions)])
            how = valuation.section_sizes(adjoint=True), valuation.rounding, valuation.run(adjoint=True)
        of_product = Form.of(self._product).unpack(sums[:, 1 : -len(numbers)])
        return Sections(sums[:, 0], sums[:, -len(numbers) :], of_product, *how)


def check_engine(engine: object) -> None:
    if not isinstance(engine, AnyEngine):
        raise refuse("engine", engine, "it must be an engine, such as MonteCarlo(paths), Binomial(steps) or Analytic()")
