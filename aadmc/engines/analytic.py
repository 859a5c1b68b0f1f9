"""The engine of closed forms."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.engine import Engine
from aadmc.engines.figures import summarise
from aadmc.engines.formulas.batched import FormulaBatch, is_batch
from aadmc.engines.formulas.catalogue import Formula, formula_for
from aadmc.engines.packing import Form, Packing
from aadmc.engines.platform import checked_dtype, default_device, jit_quickly
from aadmc.engines.risk import Risk, Run
from aadmc.engines.valuation import Valuation
from aadmc.models.model import Model
from aadmc.products.product import Product

_ONE_SECTION = np.ones(1, np.int64)


@dataclasses.dataclass(frozen=True)
class Analytic(Engine):
    """Prices by closed form, in float64 whatever JAX's precision. Every standard error is 0.

    It covers one asset with no cash dividends: `European` and `Digital` under `BlackScholes` and `Heston`,
    curves included, and a continuously monitored `Barrier` under `BlackScholes` with no curves.
    `price` can be differentiated three times. Arrays broadcast as for `Binomial`, and then it is once.

    Args:
        dtype: The type that `price` is rounded to, "float32" or "float64". By default float64, though
            under `jit`, `grad` or `vmap` it is never wider than JAX's default float.

    >>> import aadmc as am
    >>> risk = am.Analytic().greeks(am.European("call", 100, 1), am.BlackScholes(100, 0.2, 0.05))
    >>> round(risk.price, 6), round(risk.delta, 6)
    (10.450584, 0.636831)
    """

    dtype: Any = None

    _highest_order = 3

    def __post_init__(self) -> None:
        vars(self)["dtype"] = checked_dtype("Analytic dtype", "float64" if self.dtype is None else self.dtype)

    def price(self, product: Product, model: Model) -> jax.Array:
        """As `Engine.price`. A batch gives an array."""
        if not is_batch(product, model):
            return Engine.price(self, product, model)
        prices = FormulaBatch(product, model).price()
        return prices.astype(self.dtype) if self.dtype == np.float32 else prices

    def greeks(self, product: Product, model: Model, *, order: int = 1) -> Risk:
        """As `Engine.greeks`. A batch gives arrays, and at `order=2` is taken an entry at a time."""
        if not is_batch(product, model):
            return Engine.greeks(self, product, model, order=order)
        batch = FormulaBatch(product, model)
        return batch.greeks(_run()) if order == 1 else batch.one_by_one(functools.partial(self.greeks, order=order))

    def bump(
        self, product: Product, model: Model, *, size: float | None = None, inputs: Sequence[str] | str | None = None
    ) -> Risk:
        """As `Engine.bump`, always in float64."""
        if is_batch(product, model):
            return FormulaBatch(product, model).one_by_one(functools.partial(self.bump, size=size, inputs=inputs))
        return Engine.bump(Analytic(), product, model, size=size, inputs=inputs)

    def _precision(self) -> np.dtype:
        return self.dtype

    def _valuation(self, packing: Packing, leaves: list[Array], platform: str | None) -> Valuation:
        formula = formula_for(*packing.given.structure.unflatten(leaves))
        return _ClosedForm(packing, leaves, _compiled(formula, packing.padded), self.dtype)


class _Compiled:
    """A formula as compiled functions of the padded vector of inputs."""

    def __init__(self, formula: Formula, padded: Form) -> None:
        self._formula, self._padded = formula, padded
        self.derivatives = jit_quickly(self._derivatives, level=0, static_argnums=1)
        self.summary = jit_quickly(self._summary, level=0)

    def _price(self, vector: Array) -> Array:
        return self._formula.price(*self._padded.unpack(jnp.asarray(vector)))

    def _derivatives(self, vector: Array, order: int) -> Array:
        function: Callable[[Array], Array] = self._price
        for _ in range(order):
            function = _with_slopes(function)
        return function(vector)

    def _summary(self, vector: Array) -> Array:
        return summarise(self._padded, vector, self._derivatives(vector, 1)[None], _ONE_SECTION)


_compiled = functools.lru_cache(maxsize=32)(_Compiled)


def _with_slopes(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """`function` with one more axis: its value, then its derivative in each input."""

    def extended(vector: Array) -> Array:
        slopes, value = jax.jacfwd(lambda vector: (function(vector),) * 2, has_aux=True)(vector)
        return jnp.concatenate([value[..., None], slopes], axis=-1)

    return extended


class _ClosedForm(Valuation):
    def __init__(self, packing: Packing, leaves: list[Array], compiled: _Compiled, dtype: np.dtype) -> None:
        super().__init__(packing, leaves)
        self.compiled, self.dtype = compiled, dtype

    def price(self) -> Array:
        price = self.compiled.derivatives(self.packing.pack(self.values), 0)
        return price if price.dtype == self.dtype else price.astype(self.dtype)

    def summary(self) -> Array:
        return self.compiled.summary(self.packing.pack(self.values))

    def derivatives(self, order: int) -> Array:
        if order < 2:
            return super().derivatives(order)
        padded = self.compiled.derivatives(self.packing.pack(self.values), order)
        given = np.ix_(*[np.concatenate([[0], 1 + self.packing.positions])] * order)
        return (padded if isinstance(padded, jax.core.Tracer) else np.asarray(padded))[given]

    def revalue(self, values: Array, adjoint: bool) -> Array:
        return np.asarray(self.compiled.derivatives(self.packing.pack(values), int(adjoint))).reshape(1, -1)

    def section_sizes(self, adjoint: bool) -> Array:
        return _ONE_SECTION

    def difference_steps(self) -> tuple[float, float]:
        return 1e-4, 1e-4

    def run(self, adjoint: bool) -> Run:
        return _run()


def _run() -> Run:
    return Run("closed form", "xla", default_device().device_kind, "float64")
