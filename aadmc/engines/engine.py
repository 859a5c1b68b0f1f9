"""What every engine offers: `price`, `greeks` and `bump`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from aadmc.core.rules import InputError, Number, refuse
from aadmc.core.types import Array, is_traced
from aadmc.engines.boundary import across
from aadmc.engines.bumps import differences, plan_bumps, rounding
from aadmc.engines.figures import given_figures, summarise
from aadmc.engines.packing import Form, Packing, packing_for, ravel
from aadmc.engines.progress import with_progress
from aadmc.engines.risk import Risk, Run
from aadmc.models.model import Model
from aadmc.products.product import Product

_BUMP_SIZE = Number(positive=True, high=0.5)
_summarise = jax.jit(summarise, static_argnums=0)


class Valuation(ABC):
    """One engine's work on one product and model. It runs in JAX's 64-bit mode, on numbers or tracers."""

    def __init__(self, packing: Packing, leaves: list[Array]) -> None:
        self.packing, self.values = packing, ravel(leaves)

    @abstractmethod
    def price(self) -> Array:
        """The price, in the engine's precision."""

    @abstractmethod
    def summary(self) -> Array:
        """The rows of `figures.summarise`."""

    @abstractmethod
    def revalue(self, values: Array) -> Array:
        """Each section's sum of the price at other values, on the same draws and steps."""

    @abstractmethod
    def section_sizes(self) -> Array: ...

    @abstractmethod
    def run(self, adjoint: bool) -> Run: ...

    def derivatives(self, order: int) -> Array:
        """The price and its derivatives, laid out as `boundary.Evaluate` says."""
        return self.price() if order == 0 else self.figures()[0, : 1 + self.packing.given.size]

    def figures(self) -> Array:
        """The summary without its padding."""
        return _readable(self.summary()).take(given_figures(self.packing)[0], axis=1)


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
        packing, leaves = _flatten(product, model)

        def evaluate(leaves: list[Array], order: int, platform: str | None) -> Array:
            return _finite(self._valuation(packing, leaves, platform).derivatives(order))

        refusal = f"{type(self).__name__}.price has derivatives up to order {self._highest_order} only"
        return across(evaluate, leaves, (), self._precision(), self._highest_order, refusal)

    def greeks(self, product: Product, model: Model) -> Risk:
        """The price and its derivative in every input, from one adjoint run."""
        packing, leaves = _flatten(product, model)
        runs: list[Run] = []

        def evaluate(leaves: list[Array], order: int, platform: str | None) -> Array:
            valuation = self._valuation(packing, leaves, platform)
            runs.append(valuation.run(adjoint=True))
            return _finite(valuation.figures())

        columns, headline = given_figures(packing)
        shape = (2, len(columns))
        summary = across(evaluate, leaves, shape, np.dtype(np.float64), 0, "Differentiate `price`, not `greeks`")
        if not runs:
            with jax.enable_x64(True):
                jax.eval_shape(lambda: evaluate(leaves, 0, None))
        return Risk(summary, packing.given, headline, runs[0])

    def bump(
        self, product: Product, model: Model, *, size: float | None = None, inputs: Sequence[str] | str | None = None
    ) -> Risk:
        """The same figures as `greeks`, by central differences on the same draws: two prices for each number.

        `size` is each bump relative to its input: by default 1e-3 in float32 and 1e-5 in float64.
        `inputs` names the fields to bump, such as ("spot", "model.vol"). The other figures are then NaN.
        """
        packing, leaves = _flatten(product, model)
        if is_traced(leaves):
            raise InputError("`bump` needs plain numbers, but it got tracers: call it outside jit, grad and vmap")
        default = 1e-3 if self._precision() == np.float32 else 1e-5
        bumps = plan_bumps(product, model, _BUMP_SIZE.coerce("bump size", default if size is None else size), inputs)
        columns, headline = given_figures(packing)
        with jax.enable_x64(True):
            valuation = self._valuation(packing, leaves, None)
            table = differences(
                valuation.values, with_progress(bumps, "Bumping"), lambda x: _finite(valuation.revalue(x))
            )
            run = valuation.run(adjoint=False)._replace(method="bump and revalue")

            def summary_of(table: Array, sizes: Array) -> Array:
                sums = np.zeros((len(table), 1 + packing.padded.size))
                sums[:, columns[: table.shape[1]]] = table
                return np.asarray(_summarise(packing.padded, packing.pack(valuation.values), sums, sizes))[:, columns]

            sizes = valuation.section_sizes()
            means, errors = summary_of(table, sizes)
            if run.paths:
                # Every path shares the rounding of the coefficients, so the spread of sections cannot show it.
                shared = rounding(valuation.values, bumps, means, self._precision())
                errors = np.hypot(errors, summary_of(sizes[:, None] * shared, sizes)[0])
        return Risk(np.stack([means, errors]), packing.given, headline, run)


def _flatten(product: Any, model: Any) -> tuple[Packing, list[Array]]:
    if not isinstance(product, Product):
        raise refuse("product", product, "the first argument must be a product, and the second a model")
    if not isinstance(model, Model):
        raise refuse("model", model, "it must be a model, such as BlackScholes(spot, vol, rate)")
    leaves, structure = jax.tree.flatten((product, model))
    return packing_for(Form(structure, tuple([getattr(leaf, "shape", ()) for leaf in leaves]))), leaves


def _readable(result: Array) -> Array:
    return result if isinstance(result, jax.core.Tracer) else np.asarray(result)


def _finite(result: Array) -> Array:
    numbers = _readable(result)
    if isinstance(numbers, np.ndarray) and not math.isfinite(numbers.sum() if numbers.ndim else numbers):
        raise FloatingPointError(
            "The price or a Greek is not finite. In a payoff or model of your own, look for a division by zero, the "
            "root or logarithm of zero, or a condition on a quantity that can rest exactly on its level (test the "
            'spot itself, or move the level). If a number may overflow, use dtype="float64"'
        )
    return result
