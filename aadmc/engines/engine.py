"""What every engine offers: `price`, `greeks` and `bump`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from aadmc.core.batch import check_single
from aadmc.core.rules import InputError, Number, refuse, whole_number
from aadmc.core.types import Array, is_traced
from aadmc.engines.boundary import across
from aadmc.engines.bumps import bumped_summary, plan_bumps
from aadmc.engines.figures import given_figures
from aadmc.engines.packing import Form, Packing, packing_for
from aadmc.engines.risk import Gradient, Risk, Run
from aadmc.engines.second_order import SecondOrder, second_order_shapes
from aadmc.engines.theta import theta_of, with_listed_dates
from aadmc.engines.valuation import Valuation, finite
from aadmc.models.black_scholes import BlackScholes
from aadmc.models.model import Model
from aadmc.products.product import Product

BUMP_SIZE = Number(positive=True, high=0.5)


class Engine(ABC):
    """Prices a product under a model."""

    #: How many times `price` can be differentiated.
    _highest_order = 1

    @abstractmethod
    def _valuation(self, packing: Packing, leaves: list[Array], platform: str | None) -> Valuation: ...

    @abstractmethod
    def _precision(self) -> np.dtype: ...

    def price(self, product: Product, model: Model) -> jax.Array:
        """The price, as an ordinary JAX function: it works under `jit`, `grad`, `jvp` and `vmap`."""
        packing, leaves = flatten_inputs(product, model)

        def evaluate(leaves: list[Array], order: int, platform: str | None) -> Array:
            return finite(self._valuation(packing, leaves, platform).derivatives(order))

        refusal = (
            f"{type(self).__name__}.price has derivatives up to order {self._highest_order} only. "
            "For gamma, vanna, volga and theta, use greeks(product, model, order=2)"
        )
        return across(evaluate, leaves, (), self._precision(), self._highest_order, refusal)

    def _gradient(self, product: Product, model: Model) -> Gradient:
        """`greeks(product, model).gradient`, without the cost of its errors."""
        packing, leaves = flatten_inputs(product, model)

        def evaluate(leaves: list[Array], order: int, platform: str | None) -> Array:
            return finite(self._valuation(packing, leaves, platform).derivatives(1))[1:]

        refusal = "The price of a batch has first derivatives only"
        return Gradient(
            *packing.given.unpack(across(evaluate, leaves, (packing.given.size,), np.dtype(np.float64), 0, refusal))
        )

    def greeks(self, product: Product, model: Model, *, order: int = 1) -> Risk:
        """The price and its derivative in every input, from one adjoint run.

        `order=2` adds `gamma`, `vanna`, `volga` and `theta`, from one more run for each spot and vol.
        """
        order = order if order == 1 else whole_number("order", order, 1, 2)
        packing, leaves = flatten_inputs(product, model)
        columns, headline = given_figures(packing)
        size = len(columns)
        if order == 2:
            added = {name: np.zeros(shape) for name, shape in second_order_shapes(headline).items()} | {"theta": 0.0}
            size, headline = size + Form.of(added).size, Form.of(headline.unpack(np.zeros(headline.size)) | added)
        runs: list[Run] = []

        def evaluate(leaves: list[Array], derivative: int, platform: str | None) -> Array:
            valuation = self._valuation(packing, leaves, platform)
            runs.append(valuation.run(adjoint=True))
            return finite(valuation.figures()) if order == 1 else self._to_second_order(valuation)

        summary = across(evaluate, leaves, (2, size), np.dtype(np.float64), 0, "Differentiate `price`, not `greeks`")
        if not runs:
            with jax.enable_x64(True):
                jax.eval_shape(lambda: evaluate(leaves, 0, None))
        return Risk(summary, packing.given, headline, runs[0])

    def _to_second_order(self, valuation: Valuation) -> Array:
        if is_traced(valuation.values):
            raise InputError("order is 2, but that sizes its steps from plain numbers: call it outside jit")
        packing, second = valuation.packing, SecondOrder(valuation)
        first = valuation.summary_of(second.sums, second.sizes)
        start, headline = 1 + packing.given.size, given_figures(packing)[1]
        by_name = {name: rows.reshape(2, -1) for name, rows in headline.unpack(first[:, start:]).items()}
        by_name |= second.greeks() | {"theta": self._theta(valuation, second.sums)}
        return np.concatenate([first[:, :start], *jax.tree.leaves(by_name)], axis=1)

    def _theta(self, valuation: Valuation, sums: Array) -> Array:
        product, model = valuation.packing.given.unpack(valuation.values)
        listed = with_listed_dates(product)
        if listed is not product:
            valuation = self._for_theta(listed, model)._valuation(*flatten_inputs(listed, model), None)
            sums = finite(valuation.revalue(valuation.values, adjoint=True))
        return theta_of(valuation, sums)

    def _for_theta(self, product: Product, model: Model) -> "Engine":
        """The engine for the run with listed dates."""
        return self

    def bump(
        self, product: Product, model: Model, *, size: float | None = None, inputs: Sequence[str] | str | None = None
    ) -> Risk:
        """The same figures as `greeks`, by central differences on the same draws: two prices for each number.

        `size` is each bump relative to its input: by default 1e-3 in float32 and 1e-5 in float64.
        `inputs` names the fields to bump, such as ("spot", "model.vol"). The other figures are then NaN.
        """
        packing, leaves = flatten_inputs(product, model)
        if is_traced(leaves):
            raise InputError("`bump` needs plain numbers, but it got tracers: call it outside jit, grad and vmap")
        default = 1e-3 if self._precision() == np.float32 else 1e-5
        bumps = plan_bumps(product, model, BUMP_SIZE.coerce("bump size", default if size is None else size), inputs)
        with jax.enable_x64(True):
            valuation = self._valuation(packing, leaves, None)
            run = valuation.run(adjoint=False)._replace(method="bump and revalue")
            summary = bumped_summary(valuation, bumps, self._precision() if run.paths else None)
        return Risk(summary, packing.given, given_figures(packing)[1], run)


def check_kinds(product: Any, model: Any) -> None:
    if not isinstance(product, Product):
        raise refuse("product", product, "the first argument must be a product, and the second a model")
    if not isinstance(model, Model):
        raise refuse("model", model, "it must be a model, such as BlackScholes(spot, vol, rate)")


def flatten_inputs(product: Any, model: Any) -> tuple[Packing, list[Array]]:
    """The packing and the leaves of one valuation. A batch is refused."""
    check_kinds(product, model)
    leaves, structure = jax.tree.flatten((product, model))
    if any(type(leaf) is not float for leaf in leaves):
        check_single(product)
        if isinstance(model, BlackScholes) and not model.has_assets:
            model.check_assets()
    return packing_for(Form(structure, tuple([getattr(leaf, "shape", ()) for leaf in leaves]))), leaves
