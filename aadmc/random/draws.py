"""Normals and uniforms for a path, four to a Philox call.

Draw `step * factors + factor` of a stream is entry `draw % 4` of group `draw // 4`. Both precisions
transform the same words, so a float32 run and a float64 run follow the same paths.
"""

import enum
import functools
from dataclasses import dataclass

import numpy as np
from jax import lax

from aadmc.core.polynomials import fit, horner
from aadmc.core.types import Array
from aadmc.random.philox import philox

GROUP = 4


class Stream(enum.IntEnum):
    """Independent sequences of draws for one path."""

    NORMALS = 0
    UNIFORMS = 1
    START = 2


@dataclass(frozen=True)
class Source:
    """The draws at one precision, arranged for one kind of processor. Needs JAX's 64-bit mode.

    In every method `key` and `path` are uint64, `group` is an int32, and they broadcast.
    """

    dtype: np.dtype
    on_gpu: bool

    def normals(self, key: Array, path: Array, group: Array, stream: Stream = Stream.NORMALS) -> list[Array]:
        """Four standard normals, by the Box-Muller transform."""
        a, b, c, d = self._words(key, path, group, stream)
        return [*self._normal_pair(a, b), *self._normal_pair(c, d)]

    def uniforms(self, key: Array, path: Array, group: Array) -> list[Array]:
        """Four uniforms, strictly between 0 and 1."""
        return [self._uniform(word) for word in self._words(key, path, group, Stream.UNIFORMS)]

    def start(self, key: Array, path: Array) -> tuple[Array, Array]:
        """A normal and a uniform that a path draws once.

        The uniform follows a randomly shifted golden-ratio sequence, so its error falls as 1/paths.
        """
        shift = self._words(key, np.uint64(0), np.int32(1), Stream.START)[0]
        turn = lax.convert_element_type(path, np.uint32) * np.uint32(0x9E3779B9) + shift
        return self.normals(key, path, np.int32(0), Stream.START)[0], self._uniform(turn)

    def _words(self, key: Array, path: Array, group: Array, stream: Stream) -> list[Array]:
        word = np.dtype(np.uint32 if self.on_gpu else np.uint64)

        def halves(x: Array) -> list[Array]:
            return [lax.convert_element_type(h, word) for h in (x, lax.shift_right_logical(x, np.uint64(32)))]

        low, high = halves(path)
        # With the group second, four of the twenty multiplications do not change along a path.
        return philox([low, lax.convert_element_type(group, word), high, word.type(stream)], halves(key))

    def _uniform(self, word: Array) -> Array:
        top = lax.shift_right_logical(word, np.uint32(9)).astype(np.int32)
        if self.dtype == np.float32:
            return top.astype(self.dtype) * 2.0**-23 + 2.0**-24
        return word.astype(self.dtype) * 2.0**-32 + 2.0**-33

    def _normal_pair(self, radial: Array, angular: Array) -> tuple[Array, Array]:
        # All 32 bits reach the tail, out to 6.8 standard deviations.
        uniform = radial.astype(self.dtype) * 2.0**-32 + 2.0**-33
        radius = lax.sqrt(lax.abs(lax.log(uniform) * -2.0))
        # The top bit picks a half circle, and the others the angle within it.
        turn = lax.bitcast_convert_type(lax.shift_left(angular, np.uint32(1)), np.int32).astype(self.dtype)
        radius = lax.select(lax.bitcast_convert_type(angular, np.int32) < 0, -radius, radius)
        angle = turn * (np.pi * 2.0**-32)
        if self.on_gpu and self.dtype == np.float32:
            return radius * lax.cos(angle), radius * lax.sin(angle)
        cosine, sine = _half_circle(self.dtype)
        square = angle * angle
        return radius * horner(square, cosine), radius * angle * horner(square, sine)


@functools.cache
def _half_circle(dtype: np.dtype) -> tuple[list[float], list[float]]:
    """cos(x) and sin(x)/x as polynomials in x^2, for |x| <= pi/2."""
    end = (np.pi / 2) ** 2
    return fit(lambda s: np.cos(s**0.5), 0, end, dtype), fit(lambda s: np.sin(s**0.5) / s**0.5, 0, end, dtype)
