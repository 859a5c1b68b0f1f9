"""A log-return that is normal given the rest of the path, so that a jump in a payoff can be integrated away."""

from typing import NamedTuple

import jax.numpy as jnp

from aadmc.core.normal import density, quantile, tails
from aadmc.core.types import Array

# No probability is left this many deviations out, in either precision.
_NEVER = 40.0
_LEAST_DEVIATION = 1e-9


class Window(NamedTuple):
    """A range of a standard normal. An end that is None is open."""

    low: Array | None
    high: Array | None

    def _outside(self) -> tuple[Array, Array]:
        return (0.0 if self.low is None else tails(self.low)[0]), (0.0 if self.high is None else tails(self.high)[1])

    def probability(self) -> Array:
        if self.high is None:
            return 1.0 if self.low is None else tails(self.low)[1]
        if self.low is None:
            return tails(self.high)[0]
        (below_low, above_low), (below_high, above_high) = tails(self.low), tails(self.high)
        return jnp.maximum(jnp.where(self.low > 0, above_low - above_high, below_high - below_low), 0.0)

    def steer(self, normal: Array) -> Array:
        """A draw from inside the window, at the same quantile as `normal` has in the whole line."""
        (below, above), (under, over), inside = tails(normal), self._outside(), self.probability()
        # Far from both ends the draw is kept exactly, or rounding would give a remote barrier a value.
        return jnp.where(inside < 1, quantile(under + inside * below, over + inside * above), normal)

    def first_moment(self) -> Array:
        """The mean of the normal inside the window, times the window's probability."""
        return (0.0 if self.low is None else density(self.low)) - (0.0 if self.high is None else density(self.high))

    def shifted(self, by: Array) -> "Window":
        return Window(*(None if end is None else end + by for end in self))


class Gaussian(NamedTuple):
    """mean + deviation * normal. Several assets have a mean and a deviation each, and share the normal."""

    mean: Array
    deviation: Array
    #: On a path: the normal that was drawn, and how far it moved the log-return.
    normal: Array = None
    shock: Array = None

    def shifted(self, by: Array) -> "Gaussian":
        return self._replace(mean=self.mean + by)

    def at(self, normal: Array) -> Array:
        return self.mean + self.deviation * normal

    def change_to(self, normal: Array) -> Array:
        """How far the path moves if it takes this normal instead."""
        return self.deviation * normal - self.shock

    def between(self, lower: Array | None, upper: Array | None) -> Window:
        """The normals that put the log-return strictly between two levels."""
        return Window(
            None if lower is None else self.normal_at(lower, self.mean > lower),
            None if upper is None else self.normal_at(upper, self.mean >= upper),
        )

    def normal_at(self, level: Array, is_above: Array) -> Array:
        """The normal that reaches `level`. With no deviation, `is_above` says on which side the path is."""
        moves = self.deviation > _LEAST_DEVIATION
        scaled = (level - self.mean) * (1.0 / jnp.where(moves, self.deviation, 1.0))
        return jnp.where(moves, scaled, jnp.where(is_above, -_NEVER, _NEVER))

    def growth(self, window: Window) -> Array:
        """The mean of exp(log-return) where the normal is in the window, and of 0 elsewhere."""
        return jnp.exp(self.mean + self.deviation**2 / 2) * window.shifted(-self.deviation).probability()
