"""A Brownian bridge that is built as the path goes, so that a path needs no store of draws and can stop early.

A path first draws the sum of all its normals. On entering each of a few parts of its life it draws that part's
share of what is left, and each step then draws its share of the part. The sum and the parts take Sobol coordinates.
Each split is a rotation of two independent normals, so the steps' normals are exactly independent.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.guarded import ratio
from aadmc.core.protocol import Noise, PerStep
from aadmc.core.types import Array
from aadmc.random import sobol
from aadmc.random.draws import uniform
from aadmc.random.sobol import Point

# Further factors stay pseudo-random: each costs compile time, and the first of a Cholesky factor matter most.
_MOST_FACTORS = 16
# More parts cost more than they gain, on contracts of 12 to 365 dates.
_MOST_PARTS, _MOST_DIMENSIONS = 16, 80


class _Split(NamedTuple):
    """For each step: the rotation that takes what starts there out of what is left."""

    own: Array
    rest: Array

    def apply(self, left: Array, fresh: Array) -> tuple[Array, Array]:
        return self.own * left + self.rest * fresh, self.rest * left - self.own * fresh


class Tables(NamedTuple):
    directions: Array
    jitter: Array
    #: The rest are None if a path has one step. For each step: whether a part starts, and its first dimension.
    starts: Array = None
    dimension: Array = None
    part: _Split | None = None
    step: _Split | None = None


class Remainders(NamedTuple):
    point: Point
    #: For each factor: the normal that is left for the parts to come, and for the steps of this one.
    of_path: Array
    of_part: Array


class Bridge(NamedTuple):
    """Turns the pseudo-random draws of the first `factors` normals into quasi-random ones."""

    factors: int
    #: 0 if a path has one step.
    parts: int
    #: A scrambled sequence has 2^bits points.
    bits: int
    dtype: np.dtype

    @staticmethod
    def of(normals: int, one_step: bool, bits: int, dtype: np.dtype) -> "Bridge":
        factors = min(normals, _MOST_FACTORS)
        return Bridge(factors, 0 if one_step else min(_MOST_PARTS, _MOST_DIMENSIONS // factors), bits, dtype)

    def prepare(self, shares: Array, steps: Array, points: Array) -> Tables:
        """`shares` holds the share of the path's life that has passed today and after each step."""
        # The sums come first, then the parts, then two uniforms.
        directions = sobol.direction_numbers(self.factors * max(self.parts, 1) + 2, self.bits)
        # Unshifted, a jump in a payoff could lie at the very edge of the same stratum in every scramble.
        jitter = jnp.int32(2**31 - 1) >> (30 - lax.clz(jnp.maximum(points, 2).astype(np.int32)))
        if not self.parts:
            return Tables(directions, jitter)

        number = jnp.arange(len(shares) - 1, dtype=np.int32)
        # Parts are cut half by time and half by count, and off the round shares on which dates fall.
        part = jnp.minimum(jnp.floor(((shares[:-1] + number / steps) / 2 + 0.00037) * self.parts), self.parts - 1)
        ends = (part != jnp.roll(part, -1)) | (number >= steps - 1)
        last = lax.cummin(jnp.where(ends, number, len(number)), reverse=True)
        start, end = shares[:-1], shares[last + 1]
        # The last part takes all that is left, whatever its dimension draws.
        of_path = jnp.where(last >= steps - 1, 1.0, ratio(end - start, 1 - start))
        of_part = ratio(shares[1:] - start, end - start)
        dimension = self.factors * jnp.minimum(jnp.cumsum(ends, dtype=np.int32) - ends + 1, self.parts - 1)
        return Tables(
            directions, jitter, PerStep(jnp.roll(ends, 1)), PerStep(dimension), *map(_split, (of_path, of_part))
        )

    def start(self, tables: Tables, point: Point) -> tuple[Remainders, Array]:
        """The state, and the path's own uniform."""
        total = self._normals(tables, point, 0, tables.jitter)
        return Remainders(point, total, total), self._uniform(tables, point, -1)

    def enter_part(self, tables: Tables, state: Remainders) -> Remainders:
        assert tables.part is not None
        of_part, of_path = tables.part.apply(state.of_path, self._normals(tables, state.point, tables.dimension))
        return Remainders(state.point, of_path, of_part)

    def draw(self, tables: Tables, state: Remainders, noise: Noise) -> tuple[Remainders, Noise]:
        """A step's draws, from its pseudo-random ones."""
        normals, left, uniforms = state.of_part, state.of_part, noise.uniforms
        if tables.step is not None:
            normals, left = tables.step.apply(left, noise.normals[: self.factors])
        elif len(uniforms):
            uniforms = jnp.concatenate([self._uniform(tables, state.point, -2)[None], uniforms[1:]])
        return state._replace(of_part=left), Noise(jnp.concatenate([normals, noise.normals[self.factors :]]), uniforms)

    def _normals(self, tables: Tables, point: Point, first: Array, jitter: Array = None) -> Array:
        return sobol.normal(point.words(tables.directions, first, self.factors, jitter), self.dtype)

    def _uniform(self, tables: Tables, point: Point, from_end: int) -> Array:
        return uniform(point.words(tables.directions, len(tables.directions) + from_end, 1)[0], self.dtype)


def _split(share: Array) -> _Split:
    share = jnp.clip(share, 0.0, 1.0)
    return _Split(PerStep(jnp.sqrt(share)), PerStep(jnp.sqrt(1 - share)))
