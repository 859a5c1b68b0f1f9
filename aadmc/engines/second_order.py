"""Gamma, vanna and volga, as central differences of the adjoint on the same draws.

Differentiating twice along a path misses every kink. A difference sees them all, whatever the product.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.figures import headline_of, headline_slopes
from aadmc.engines.packing import Form
from aadmc.engines.progress import with_progress
from aadmc.engines.valuation import Valuation, finite
from aadmc.program.sections import mean_and_error

# A step that straddles a jump in today's value is cut by this much, this many times at most.
_CUT = 4
_MOST_CUTS = 6


def second_order_shapes(headline: Form) -> dict[str, tuple[int, ...]]:
    shapes = {name: np.shape(value) for name, value in headline.unpack(np.zeros(headline.size)).items()}
    both = {"gamma": ("delta", "delta"), "vanna": ("delta", "vega"), "volga": ("vega", "vega")}
    return {name: shapes[a] + shapes[b] for name, (a, b) in both.items() if b in shapes}


class _Point(NamedTuple):
    """Each section's sums at one set of inputs: the price, and each Greek with its entries in a row."""

    price: Array
    greeks: dict[str, Array]


class SecondOrder:
    """The second-order Greeks around a valuation's own inputs."""

    def __init__(self, valuation: Valuation) -> None:
        self.valuation, self.packing = valuation, valuation.packing
        self.sizes = valuation.section_sizes(adjoint=True)
        self.sums = finite(valuation.revalue(valuation.values, adjoint=True))
        self.centre = self._point(valuation.values, self.sums)

    def greeks(self) -> dict[str, Array]:
        """Each Greek's sums by section, with its entries in a row."""
        product, model = self.packing.given.unpack(self.valuation.values)
        vol, spot = np.ravel(model.typical_vol(product.maturity)), np.ravel(model.spot)
        scale = spot * vol * math.sqrt(product.time_to_first_look())
        scales = {"delta": np.where(scale > 0, scale, 0.01 * spot), "vega": np.where(vol > 0, vol, 0.01)}

        slopes = headline_slopes(self.packing.padded, self.packing.pack(self.valuation.values))
        moves = [(name, at, row) for name in scales for at, row in enumerate(np.asarray(slopes.get(name, ())))]
        found: dict[str, list[dict[str, Array]]] = {"delta": [], "vega": []}
        for name, at, direction in with_progress(moves, "Second order"):
            # One vol for several assets moves on the scale of the least.
            size = scales[name][at] if len(slopes[name]) == len(scales[name]) else scales[name].min()
            step = size * self.valuation.difference_step()
            found[name].append(self._change(name, at, direction[self.packing.positions], step))

        def matrix(moved: str, greek: str) -> Array:
            rows = np.stack([change[greek] for change in found[moved]], axis=1)
            return ((rows + rows.swapaxes(1, 2)) / 2 if moved == greek else rows).reshape(len(rows), -1)

        with_vega = {"vanna": matrix("delta", "vega"), "volga": matrix("vega", "vega")} if found["vega"] else {}
        return {"gamma": matrix("delta", "delta"), **with_vega}

    def _point(self, values: Array, sums: Array) -> _Point:
        return _Point(sums[:, 0], jax.device_get(headline_of(self.packing.padded, self.packing.pack(values), sums)))

    def _change(self, name: str, at: int, direction: Array, first_step: float) -> dict[str, Array]:
        """The derivative of every Greek along the direction in which entry `at` of the Greek `name` is the slope."""
        for cuts in range(_MOST_CUTS):
            step = first_step / _CUT**cuts
            up, down = (
                self._point(values, finite(self.valuation.revalue(values, adjoint=True)))
                for values in (self.valuation.values + sign * step * direction for sign in (1, -1))
            )
            high, middle, low = (point.greeks[name][:, at] for point in (up, self.centre, down))
            if name != "delta" or self._is_smooth(high, middle, low, (up.price - down.price) / step):
                return {greek: (up.greeks[greek] - down.greeks[greek]) / (2 * step) for greek in up.greeks}
        # The spot is on a barrier or a strike that counts today. The side that the price itself belongs to decides.
        side, sign = (up, 1) if abs((high - middle).sum()) < abs((middle - low).sum()) else (down, -1)
        return {greek: sign * (side.greeks[greek] - self.centre.greeks[greek]) / step for greek in side.greeks}

    def _is_smooth(self, high: Array, middle: Array, low: Array, rise: Array) -> bool:
        """Whether three deltas lie near a line, and integrate to the rise in price."""
        columns = np.stack([high + low - 2 * middle, rise - (high + 4 * middle + low) / 3, high - low, middle], axis=1)
        (bend, gap, change, delta), errors = np.abs(np.asarray(summarise_sums(columns, self.sizes)))
        # The last terms allow for float32's rounding of a delta, and of a price divided by the step.
        return bend <= change / 4 + 5 * errors[0] + 1e-5 * delta and gap <= change / 4 + 5 * errors[1] + 1e-2 * delta


summarise_sums = jax.jit(mean_and_error)
