"""The levels at which the forward equation is solved, with a compact scheme of fourth order."""

import math

import numpy as np
from scipy import sparse

from aadmc.core.types import Array

# In log-level: each gap as a share of its distance from the money, and the widest gap.
_GROWTH, _WIDEST = 0.02, 0.15
_REACH_IN_DEVIATIONS, _MOST_REACH = 10.0, 30.0


def rounded_up(deviation: float) -> float:
    """To a coarse ladder that misses round numbers, so that a small move in the quotes moves no discretisation."""
    return math.exp(math.ceil(2 * math.log(deviation) - 0.37) / 2 + 0.185)


class Mesh:
    """Levels that crowd around 1. A time value is 0 one gap beyond each end."""

    def __init__(self, least_deviation: float, most_deviation: float) -> None:
        core = rounded_up(least_deviation) / 2
        reach = min(_REACH_IN_DEVIATIONS * rounded_up(most_deviation), _MOST_REACH)
        side = [0.0]
        while side[-1] < reach:
            side.append(side[-1] + min(_GROWTH * math.hypot(core, side[-1]), _WIDEST))
        with_ends = np.exp(np.concatenate([-np.array(side[:0:-1]), side]))
        self.levels, self.centre = with_ends[1:-1], len(side) - 2

        below, above = np.diff(with_ends)[:-1], np.diff(with_ends)[1:]
        lower, upper = (below + above - above**2 / below) / 12, (below + above - below**2 / above) / 12
        #: The jump in a function's slope at each level.
        self.bend = _tridiagonal(1 / below, -1 / below - 1 / above, 1 / above)
        #: The same jump from the function's second derivative, by Numerov's weights.
        self.mass = _tridiagonal(lower, (below + above) / 2 - lower - upper, upper)

    def reader(self, levels: Array) -> sparse.csr_array:
        """The matrix that reads time values at other levels, by cubics that keep to one side of the kink at 1."""
        levels = np.clip(levels, self.levels[0], self.levels[-1])
        centred, last = np.searchsorted(self.levels, levels) - 2, len(self.levels) - 4
        first = np.where(levels < 1, np.clip(centred, 0, self.centre - 3), np.clip(centred, self.centre, last))
        columns = first[:, None] + np.arange(4)
        nodes, weights = self.levels[columns], np.ones(columns.shape)
        for shift in (1, 2, 3):
            other = np.roll(nodes, shift, axis=1)
            weights *= (levels[:, None] - other) / (nodes - other)
        starts = 4 * np.arange(len(levels) + 1)
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(levels), len(self.levels)))


def _tridiagonal(lower: Array, middle: Array, upper: Array) -> sparse.csr_array:
    return sparse.diags_array([lower[1:], middle, upper[:-1]], offsets=[-1, 0, 1], format="csr")
