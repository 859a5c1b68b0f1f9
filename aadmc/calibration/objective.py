"""The weighted sum of squared residuals as a function of the coordinates, and the test of its minimum."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from aadmc.calibration.parameters import Parameters
from aadmc.calibration.pricers.pricer import Pricer, Valued
from aadmc.core.rules import InputError
from aadmc.core.types import Array

# A linear forecast is trusted over this share of each coordinate's size.
_REACH = 0.1
# A move of the quotes is negligible under these shares of the residuals, of the quotes, and of the sampling error.
_ENOUGH = np.array([1e-3, 1e-6, 0.25])
_AMPLE = np.array([1e-4, 1e-11, 0.01])


class Outlook(NamedTuple):
    """What one more Gauss-Newton step inside the bounds would do."""

    #: The share of the sum of squares that it would remove.
    gain: float
    is_enough: bool
    is_ample: bool
    #: Where the step ends, if that takes a coordinate to a bound. A search only ever nears one.
    landing: Array | None = None


class Objective:
    """Residuals and their derivatives here are times the roots of the weights."""

    def __init__(self, pricer: Pricer, parameters: Parameters, quoted: Array, weights: Array) -> None:
        self.parameters, self.quoted, self.roots = parameters, quoted, np.sqrt(weights / weights.max())
        self.size = float(np.linalg.norm(self.roots * quoted)) or 1.0
        self._pricer = pricer
        self._last: tuple[Array, Valued] | None = None

    def valued(self, point: Array) -> Valued:
        if self._last is None or not np.array_equal(point, self._last[0]):
            numbers = self.parameters.numbers(point)
            # The box keeps each field within its rule, but a model may ask more of them together.
            self.parameters.form.unpack(numbers).check()
            self._last = point.copy(), self._pricer(numbers)
        return self._last[1]

    def residuals(self, point: Array) -> Array:
        """Infinite where the model is not valid or cannot be valued, so that a search turns back."""
        try:
            return self.roots * (self.valued(point).values - self.quoted)
        except (InputError, FloatingPointError):
            return np.full(len(self.quoted), np.inf)

    def slopes(self, point: Array) -> Array:
        return self.roots[:, None] * self.valued(point).slopes() @ self.parameters.slopes(point)

    def pull_back(self, point: Array, weights: Array) -> Array:
        """`weights @ slopes(point)`, by one adjoint run."""
        return self.valued(point).pull_back(self.roots * weights) @ self.parameters.slopes(point)

    def noise(self, point: Array) -> float:
        return float(np.linalg.norm(self.roots * self.valued(point).errors))

    def outlook(self, point: Array) -> Outlook:
        parameters, residuals, sizes = self.parameters, self.residuals(point), self.parameters.sizes(point)
        if not np.isfinite(residuals).all():
            return Outlook(np.nan, False, False)
        slopes, miss, noise = self.slopes(point) * sizes, float(np.linalg.norm(residuals)), self.noise(point)
        if not (miss > 0 and np.isfinite(slopes).all()):
            return Outlook(0.0 if miss == 0 else np.nan, miss == 0, miss == 0)
        down, up = (parameters.lower - point) / sizes, (parameters.upper - point) / sizes
        # A trace of damping leaves alone the coordinates that no quote sees.
        damped = np.vstack([slopes / miss, 1e-6 * np.eye(len(point))])
        box = np.maximum(down, -_REACH), np.minimum(up, _REACH)
        step = lsq_linear(damped, np.append(-residuals / miss, np.zeros(len(point))), box, method="bvls", tol=1e-14).x
        move = slopes @ step
        fall = max(-move @ (2 * residuals + move), 0.0)
        # Sampling error blurs the sum of squares by its product with the residuals, too.
        enough, ample = _ENOUGH @ [miss, self.size, np.sqrt(noise * (noise + miss))], _AMPLE @ [miss, self.size, noise]
        end = np.select([step <= down, step >= up], [parameters.lower, parameters.upper], point + step * sizes)
        lands = ((step <= down) | (step >= up)).any()
        return Outlook(fall / miss**2, bool(fall <= enough**2), bool(fall <= ample**2), end if lands else None)

    def stranded(self, point: Array) -> Array:
        """The quotes that are missed and move with no coordinate, while some coordinate moves no quote: a plateau."""
        misses, effects = np.abs(self.residuals(point)), np.abs(self.slopes(point)) * self.parameters.sizes(point)
        stuck = np.flatnonzero((effects.sum(axis=1) < 0.01 * misses) & (misses > _ENOUGH[1] * self.size))
        return stuck if len(stuck) and effects.max(axis=0).min() < 0.01 * misses[stuck].max() else stuck[:0]
