"""Vanillas by simulation: one run gives all their prices, and one adjoint run the gradient of any sum of them."""

import functools

import numpy as np

from aadmc.calibration.parameters import Parameters
from aadmc.calibration.pricers.pricer import Pricer, Valued, Vanillas
from aadmc.calibration.sections import Revaluation
from aadmc.core.types import Array
from aadmc.engines.bumps import room_to_bump
from aadmc.engines.monte_carlo import MonteCarlo
from aadmc.engines.strips import StripLayout
from aadmc.models.model import Model
from aadmc.products.european import European

# Shares of a number's size. Where steps make discrete choices, a short move sees only the few paths that flip.
_SMOOTH_STEP = 1e-3
_ROUGH_STEP = 0.03
# An adjoint run costs about this many pairs of plain ones.
_ADJOINT_COST = 2


def by_strip(engine: MonteCarlo, vanillas: Vanillas, parameters: Parameters, anchor: Model) -> Pricer:
    layout = StripLayout(engine, European(vanillas.kinds, vanillas.strikes, vanillas.maturities), anchor)
    pricing = Revaluation(engine, layout.strip(0.0, "weights"), anchor)
    share = _ROUGH_STEP if anchor.has_likelihood else _SMOOTH_STEP

    def prices(numbers: Array) -> tuple[Array, Array]:
        sections = pricing.at(numbers)
        sums = sections.of_product.weights.reshape(len(sections.sizes), -1)
        means, errors = map(layout.entries, sections.summary_of(sums))
        return means, errors

    def pull_back(numbers: Array, weights: Array) -> Array:
        # Scaled, so that small weights do not underflow along a float32 path.
        scale = np.abs(weights).max() or 1.0
        sections = Revaluation(engine, layout.strip(weights / scale, "model"), anchor).at(numbers)
        return scale * sections.of_model[:, parameters.free].sum(axis=0) / sections.sizes.sum()

    def difference(numbers: Array, at: int) -> Array:
        rule, direction = parameters.rules[at], np.arange(len(numbers)) == at
        up, down = room_to_bump(numbers[at], share * max(abs(numbers[at]), rule.typical), rule)
        return (prices(numbers + up * direction)[0] - prices(numbers - down * direction)[0]) / (up + down)

    def value(numbers: Array) -> Valued:
        values, errors = prices(numbers)

        @functools.cache
        def slopes() -> Array:
            if _ADJOINT_COST * len(values) < len(parameters.free):
                return np.stack([pull_back(numbers, row) for row in np.eye(len(values))])
            return np.column_stack([difference(numbers, at) for at in parameters.free.tolist()])

        return Valued(values, errors, slopes, functools.partial(pull_back, numbers))

    return value
