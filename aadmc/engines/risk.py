"""The result of `greeks` and `bump`."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array, PyTree, is_traced
from aadmc.engines.packing import Form
from aadmc.engines.table import risk_table


class Gradient(NamedTuple):
    """The derivative of the price in every input, in the inputs' own shape."""

    product: PyTree
    model: PyTree


class Run(NamedTuple):
    """How a result was computed. A formula has no paths or seed."""

    method: str
    backend: str
    device: str
    dtype: str
    #: Why the fused back end was not used, if "auto" could not use it.
    fallback: str | None = None
    paths: int | None = None
    seed: int | None = None
    sampler: str | None = None
    #: Whether each way of reducing noise was used.
    conditioning: bool = False
    control_variates: bool = False
    #: Whether the standard errors that were asked for were reached, if any were.
    tolerance_met: bool | None = None


class Figures:
    """A price, the model's headline Greeks (`delta`, `vega`, `rho`), and the whole `gradient`."""

    def __init__(self, vector: Array, inputs: Form, headline: Form) -> None:
        self._vector, self._inputs, self._headline = vector, inputs, headline

    def _part(self, form: Form, start: int) -> PyTree:
        return form.unpack(self._vector[..., start : start + form.size])

    @property
    def price(self) -> Array:
        return self._part(_ONE_NUMBER, 0)

    @functools.cached_property
    def gradient(self) -> Gradient:
        return Gradient(*self._part(self._inputs, 1))

    @functools.cached_property
    def headline(self) -> dict[str, Array]:
        return self._part(self._headline, 1 + self._inputs.size)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name != "headline":
            if name in self.headline:
                return self.headline[name]
            raise AttributeError(
                f"There is no figure {name!r}. There are price, {', '.join(self.headline)} and gradient"
            )
        raise AttributeError(name)


_ONE_NUMBER = Form.of(0.0)


@jax.tree_util.register_pytree_node_class
class Risk(Figures):
    """Figures, with the standard error of each under the same name in `stderr`. Prints as a table.

    Greeks are per unit of their input. The fields of `run` (seed, backend, device, dtype) read directly too.
    """

    def __init__(self, summary: Array, inputs: Form, headline: Form, run: Run) -> None:
        self._summary, self._inputs, self._headline, self.run = summary, inputs, headline, run

    @functools.cached_property
    def _vector(self) -> Array:
        return self._summary[..., 0, :]

    @functools.cached_property
    def stderr(self) -> Figures:
        return Figures(self._summary[..., 1, :], self._inputs, self._headline)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.run, name) if name in Run._fields else super().__getattr__(name)

    @staticmethod
    def stacked(risks: "list[Risk]", shape: tuple[int, ...]) -> "Risk":
        """Results for products that differ in no more than their numbers and kind, as one batch."""
        first, summaries = risks[0], [risk._summary for risk in risks]
        summary = (jnp if is_traced(summaries) else np).stack(summaries).reshape(*shape, *first._summary.shape)
        met = first.tolerance_met and all(risk.tolerance_met for risk in risks)
        return Risk(summary, first._inputs, first._headline, first.run._replace(tolerance_met=met))

    def with_run(self, **changes: Any) -> "Risk":
        return Risk(self._summary, self._inputs, self._headline, self.run._replace(**changes))

    def __repr__(self) -> str:
        if is_traced(self._summary) or self._summary.ndim > 2:
            figures = ", ".join(f"{name}={getattr(self, name)}" for name in ("price", *self.headline))
            return f"Risk({figures}, run={self.run})"
        return risk_table(self)

    def tree_flatten(self) -> tuple[tuple[Array], tuple[Form, Form, Run]]:
        return (self._summary,), (self._inputs, self._headline, self.run)

    @classmethod
    def tree_unflatten(cls, static: tuple[Form, Form, Run], children: tuple[Array]) -> "Risk":
        return cls(children[0], *static)
