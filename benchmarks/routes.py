"""The ways to call aadmc."""

from typing import Any, NamedTuple

import jax
import numpy as np

import aadmc as am
from benchmarks.harness import Figures, Job


class Trade(NamedTuple):
    """`vega_input` names the model's field whose risk the tables show as vega."""

    product: Any
    model: Any
    vega_input: str = "vol"


class Route(NamedTuple):
    call: str
    dtype: str = "float32"
    backend: str = "fused"
    #: The plain estimator, which the peers also use.
    sampler: str = "pseudo"

    @property
    def name(self) -> str:
        return f"aadmc {self.call}, {self.backend}, {self.dtype}" + ", default estimator" * (self.sampler == "auto")

    def job(self, trade: Trade, paths: int) -> Job:
        mc = am.MonteCarlo(paths, sampler=self.sampler, backend=self.backend, dtype=self.dtype)
        product, model = trade.product, trade.model
        grad = jax.value_and_grad(mc.price, argnums=1)
        if self.call == "jit(grad(price))":
            grad = jax.jit(grad)

        def figures(price: Any, gradient: Any) -> Figures:
            risks = gradient.spot, getattr(gradient, trade.vega_input)
            return Figures(float(price), *(float(np.asarray(risk).sum()) for risk in risks))

        def through_greeks() -> Figures:
            risk = mc.greeks(product, model)
            return figures(risk.price, risk.gradient.model)

        def through_price() -> Figures:
            return Figures(float(mc.price(product, model)))

        def through_grad() -> Figures:
            return figures(*grad(product, model))

        return Job({"greeks": through_greeks, "price": through_price}.get(self.call, through_grad), paths)


GREEKS = Route("greeks")
DEFAULT = Route("greeks", sampler="auto")
PRICE = Route("price")
GRAD = Route("grad(price)")
JITTED_GRAD = Route("jit(grad(price))")
MAIN_ROUTES = (GREEKS, PRICE, Route("greeks", "float64"), Route("greeks", backend="xla"))
EVERY_ROUTE = tuple(
    Route(route.call, dtype, backend)
    for backend in ("fused", "xla")
    for dtype in ("float32", "float64")
    for route in (GREEKS, PRICE, GRAD, JITTED_GRAD)
)
