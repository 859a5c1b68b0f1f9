"""One engine's work on one product and model."""

import math
from abc import ABC, abstractmethod

import jax
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.figures import EXACT, given_figures, summarise
from aadmc.engines.packing import Packing, ravel
from aadmc.engines.risk import Risk, Run

_summarise = jax.jit(summarise, static_argnums=(0, 4))


class Valuation(ABC):
    """It runs in JAX's 64-bit mode, on numbers or tracers."""

    rounding = EXACT

    def __init__(self, packing: Packing, leaves: list[Array]) -> None:
        self.packing, self.values = packing, ravel(leaves)

    @abstractmethod
    def price(self) -> Array:
        """The price, in the engine's precision."""

    @abstractmethod
    def summary(self) -> Array:
        """The rows of `figures.summarise`."""

    @abstractmethod
    def revalue(self, values: Array, adjoint: bool) -> Array:
        """Each section's sums at other values, on the same draws and steps: the price, then any padded gradient."""

    @abstractmethod
    def section_sizes(self, adjoint: bool) -> Array: ...

    @abstractmethod
    def difference_steps(self) -> tuple[float, float]:
        """The first and the least step at which to difference a gradient, as shares of the scale of its change."""

    @abstractmethod
    def run(self, adjoint: bool) -> Run: ...

    def revalue_half(self, values: Array, half: int, moves_spot: bool) -> Array:
        """The part of `revalue` with the adjoint that comes from the first (0) or second (1) half of each section."""
        return self.revalue(values, adjoint=True) / 2

    def derivatives(self, order: int) -> Array:
        """The price and its derivatives, laid out as `boundary.Evaluate` says."""
        return self.price() if order == 0 else self.figures()[0, : 1 + self.packing.given.size]

    def figures(self) -> Array:
        """The summary without its padding."""
        return _readable(self.summary()).take(given_figures(self.packing)[0], axis=1)

    def summary_of(self, sums: Array, sizes: Array) -> Array:
        """Rows of figures and errors for each section's sums of price and padded gradient, without the padding."""
        summary = _summarise(self.packing.padded, self.packing.pack(self.values), sums, sizes, self.rounding)
        return np.asarray(summary)[:, given_figures(self.packing)[0]]

    def risk_of(self, sums: Array, run: Run) -> Risk:
        summary = self.summary_of(sums, self.section_sizes(adjoint=True))
        return Risk(summary, self.packing.given, given_figures(self.packing)[1], run)


def _readable(result: Array) -> Array:
    return result if isinstance(result, jax.core.Tracer) else np.asarray(result)


def finite(result: Array) -> Array:
    """`result`, checked unless it is a tracer."""
    numbers = _readable(result)
    if isinstance(numbers, np.ndarray) and not math.isfinite(numbers.sum() if numbers.ndim else numbers):
        raise FloatingPointError(
            "The price or a Greek is not finite. In a payoff or model of your own, look for a division by zero, the "
            "root or logarithm of zero, an array in `terms` with fewer entries than there are dates, or a condition "
            "on a quantity that can rest exactly on its level (test it before it is capped or floored). "
            'If a number may overflow, use dtype="float64"'
        )
    return result
