"""The penalty that keeps one expiry's local vol smooth."""

from typing import NamedTuple

import numpy as np

from aadmc.core.types import Array

# For each measure of the log-vol: its order as a derivative, and the weights of its square and of its fourth power.
_MEASURES = np.array(
    [
        [0, 1e-10, 1e-9],  # Its mean, less the log of the quotes' typical vol.
        [0, 0.0, 1e-3],  # Its distance from that mean, inside the wings.
        [0, 0.0, 1e-4],  # Its rise across each wing.
        [1, 1e-7, 1e-5],  # Its slope.
        [2, 1e-8, 1e-9],  # Its curvature.
    ]
)


class Penalty(NamedTuple):
    value: float
    gradient: Array
    hessian: Array


class Roughness:
    """An integral over log-spot, measured in the expiry's deviations, so that it means the same in every market.

    The squares are too light to move a fit, so a smooth surface is matched quote by quote and no risk leaks between
    expiries. The fourth powers take over where noise or arbitrage would need spikes.
    """

    def __init__(self, knots: Array, expiry: float) -> None:
        gaps = np.diff(knots) / expiry**0.5
        spans = (gaps[:-1] + gaps[1:]) / 2
        levels, mean = np.eye(len(knots)), np.full((1, len(knots)), 1 / len(knots))
        slopes = np.diff(levels, axis=0) / gaps[:, None]
        wings = np.concatenate([levels[1:2] - levels[:1], levels[-1:] - levels[-2:-1]])
        terms = [mean, (levels - mean)[1:-1], wings, slopes, np.diff(slopes, axis=0) / spans[:, None]]
        self.terms = np.vstack(terms)
        self.order, *weights = np.repeat(_MEASURES, list(map(len, terms)), axis=0).T
        self.weights = weights * np.concatenate([[1.0], mean[0, 1:-1], np.ones(len(wings)), gaps, spans])

    def at(self, log_vols: Array, typical_vol: complex) -> Penalty:
        """In squared vols, as the errors of the quotes are."""
        terms = self.terms * (typical_vol**self.order)[:, None]
        sizes = terms @ (log_vols - np.log(typical_vol))
        square, fourth = self.weights * typical_vol ** (2 - (self.order > 0))
        return Penalty(
            (square * sizes**2 / 2 + fourth * sizes**4 / 4).sum(),
            (square * sizes + fourth * sizes**3) @ terms,
            terms.T @ ((square + 3 * fourth * sizes**2)[:, None] * terms),
        )

    def gradient_slope(self, log_vols: Array, typical_vol: float) -> Array:
        """The derivative of the gradient in `typical_vol`, by a complex step, which is exact."""
        return self.at(log_vols, complex(typical_vol, 1e-30)).gradient.imag / 1e-30
