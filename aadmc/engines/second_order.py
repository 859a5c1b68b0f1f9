"""Gamma, vanna and volga, as central differences of the adjoint on the same draws.

Differentiating twice along a path misses every kink. A difference sees them all, whatever the product. Half of
the paths step up and half step down, so a central difference costs one run.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.figures import headline_of, headline_slopes, summarise_sums
from aadmc.engines.packing import Form
from aadmc.engines.progress import with_progress
from aadmc.engines.valuation import Valuation, finite

# A step that straddles a jump in today's value is cut by this much, this many times at most.
_CUT = 4
_MOST_CUTS = 6
# A step is also cut if its bias may pass this share of the standard error.
_TOLERATED = 0.5
# How much derivatives grow with their order. Those in the vol go as its inverse powers.
_GROWTH = {"delta": 1, "vega": 4}
_PAIRS = {"gamma": ("delta", "delta"), "vanna": ("delta", "vega"), "volga": ("vega", "vega")}


def second_order_shapes(headline: Form) -> dict[str, tuple[int, ...]]:
    shapes = {name: np.shape(value) for name, value in headline.unpack(np.zeros(headline.size)).items()}
    return {name: shapes[a] + shapes[b] for name, (a, b) in _PAIRS.items() if b in shapes}


class _Point(NamedTuple):
    """Each section's sums over half of its paths: the price, and each Greek with its entries in a row."""

    price: Array
    greeks: dict[str, Array]


class _Change(NamedTuple):
    """Each Greek's derivative in one direction, summed by section, and the step that gave it."""

    sums: dict[str, Array]
    step: float
    #: The step as a share of the scale on which the Greeks change.
    share: float


class SecondOrder:
    """The second-order Greeks around a valuation's own inputs."""

    def __init__(self, valuation: Valuation) -> None:
        self.valuation, self.packing = valuation, valuation.packing
        self.sizes = valuation.section_sizes(adjoint=True)
        halves = [finite(valuation.revalue_half(valuation.values, half, True)) for half in (0, 1)]
        #: Each section's sums of price and padded gradient.
        self.sums = halves[0] + halves[1]
        self.centres = [self._point(valuation.values, sums) for sums in halves]
        self._pairs = [pair for pair in _PAIRS.values() if pair[1] in self.centres[0].greeks]

    def greeks(self) -> dict[str, Array]:
        """For each Greek, a row of its entries and a row of their errors."""
        product, model = self.packing.given.unpack(self.valuation.values)
        vol, spot = np.ravel(model.typical_vol(product.maturity)), np.ravel(model.spot)
        scale = spot * vol * math.sqrt(product.time_to_first_look())
        scales = {"delta": np.where(scale > 0, scale, 0.01 * spot), "vega": np.where(vol > 0, vol, 0.01)}

        slopes = headline_slopes(self.packing.padded, self.packing.pack(self.valuation.values))
        moves = [(name, at, row) for name in scales for at, row in enumerate(np.asarray(slopes.get(name, ())))]
        found: dict[str, list[_Change]] = {"delta": [], "vega": []}
        for name, at, direction in with_progress(moves, "Second order"):
            # One vol for several assets moves on the scale of the least.
            size = scales[name][at] if len(slopes[name]) == len(scales[name]) else scales[name].min()
            found[name].append(self._change(name, at, direction[self.packing.positions], size))
        return {name: self._summary(found[a], b, a == b) for name, (a, b) in _PAIRS.items() if found[b]}

    def _summary(self, changes: list[_Change], greek: str, symmetric: bool) -> Array:
        rows = np.stack([change.sums[greek] for change in changes], axis=1)
        rows = (rows + rows.swapaxes(1, 2)) / 2 if symmetric else rows
        means, errors = self._summarised(rows.reshape(len(rows), -1))
        first = np.abs(sum(centre.greeks[greek].sum(axis=0) for centre in self.centres)) / self.sizes.sum()
        by_row = zip(changes, np.split(abs(means), len(changes)), strict=True)
        divided = np.concatenate([first / change.step + row / change.share for change, row in by_row])
        return np.stack([means, self.valuation.rounding.added_to(errors, divided / 2)])

    def _summarised(self, columns: Array) -> Array:
        return np.asarray(summarise_sums(columns, self.sizes))

    def _point(self, values: Array, sums: Array) -> _Point:
        return _Point(sums[:, 0], jax.device_get(headline_of(self.packing.padded, self.packing.pack(values), sums)))

    def _change(self, name: str, at: int, direction: Array, scale: float) -> _Change:
        """The derivative of every Greek along the direction in which entry `at` of the Greek `name` is the slope."""
        share, least = self.valuation.difference_steps()
        for cuts in range(1, _MOST_CUTS + 1):
            step = share * scale
            up, down = (self.valuation.values + sign * step * direction for sign in (1, -1))
            above = self.centres[0], self._point(up, finite(self.valuation.revalue_half(up, 0, name == "delta")))
            below = self._point(down, finite(self.valuation.revalue_half(down, 1, name == "delta"))), self.centres[1]
            rises = [jax.tree.map(np.subtract, high.greeks, low.greeks) for low, high in (above, below)]
            if name == "delta" and not self._is_smooth(at, [above, below], step):
                share /= _CUT if cuts < _MOST_CUTS else 1
                continue
            excess = max(self._bias_excess(rises[0][b], rises[1][b], share, name) for a, b in self._pairs if a == name)
            if excess <= 1 or share <= least or cuts == _MOST_CUTS:
                return _Change({greek: (rises[0][greek] + rises[1][greek]) / step for greek in rises[0]}, step, share)
            share = max(share / math.sqrt(2 * excess), least)
        # The spot is on a barrier or a strike that counts today. The side that the price itself belongs to decides.
        side = min(rises, key=lambda rise: abs(rise[name][:, at].sum()))
        return _Change({greek: 2 * rise / step for greek, rise in side.items()}, step, share)

    def _bias_excess(self, above: Array, below: Array, share: float, moved: str) -> float:
        """A bound on a difference's bias, over what is tolerated. It takes each derivative to be like the last."""
        (change, error), (bend, bend_error) = (abs(self._summarised(each)) for each in (above + below, above - below))
        bound = 3 * share * np.maximum(bend - 2 * bend_error, 0) + _GROWTH[moved] * share**2 * change
        return float(np.max(bound / (_TOLERATED * error + 1e-100)))

    def _is_smooth(self, at: int, sides: list[tuple[_Point, _Point]], step: float) -> bool:
        """Whether delta changes alike on both sides, and integrates to the rise in price."""
        deltas = [[point.greeks["delta"][:, at] for point in side] for side in sides]
        above, below = (high - low for low, high in deltas)
        mean = sum(map(sum, deltas)) / 2
        rise = sum(high.price - low.price for low, high in sides) / step
        columns = np.stack([above - below, rise - mean, above + below, mean], axis=1)
        (bend, gap, change, delta), errors = abs(self._summarised(columns))
        # The last terms allow for float32's rounding of a delta, and of a price divided by the step.
        return bend <= change / 4 + 5 * errors[0] + 1e-5 * delta and gap <= change / 4 + 5 * errors[1] + 1e-2 * delta
