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
from aadmc.random.philox import philox, round_keys
from aadmc.random.samplers import Sampler

GROUP = 4
START_WORDS = 3


class Stream(enum.IntEnum):
    """Independent sequences of draws for one path."""

    NORMALS = 0
    UNIFORMS = 1
    START = 2


@dataclass(frozen=True)
class Source:
    """The draws at one precision, arranged for one kind of processor. Needs JAX's 64-bit mode.

    In every method `path` is a uint64 and `group` an int32: single numbers, or arrays of one shape.
    """

    dtype: np.dtype
    #: Whether to hold Philox's words in uint64s, and whether sine and cosine are single instructions.
    wide_words: bool
    hardware_angles: bool
    sampler: Sampler

    def keys(self, seed: Array) -> Array:
        """What the other methods take as `keys`, for a uint64 seed."""
        return round_keys(seed).astype(np.uint64 if self.wide_words else np.uint32)

    def normals(self, keys: Array, path: Array, group: Array) -> list[Array]:
        """Four standard normals, by the Box-Muller transform."""
        if not self.sampler.antithetic:
            a, b, c, d = self._words(keys, path, group, Stream.NORMALS)
            return [*self._normal_pair(a, b), *self._normal_pair(c, d)]
        a, b, c, d = self._words(keys, lax.shift_right_logical(path, np.uint64(1)), group, Stream.NORMALS)
        half_turn = lax.shift_left(lax.convert_element_type(path, np.uint32), np.uint32(31))
        return [*self._normal_pair(a, b ^ half_turn), *self._normal_pair(c, d ^ half_turn)]

    def uniforms(self, keys: Array, path: Array, group: Array) -> list[Array]:
        """Four uniforms, strictly between 0 and 1."""
        return [uniform(word, self.dtype) for word in self._words(keys, path, group, Stream.UNIFORMS)]

    def start(self, keys: Array, path: Array) -> list[Array]:
        """The three words that a path starts from: its number, and two that are random.

        All paths share those two or, with Sobol points, all that share a scramble, in which the number then counts.
        """
        bits = np.uint64(self.sampler.bits)
        scramble = lax.shift_right_logical(path, bits) if bits else np.uint64(0)
        # Sections may start far apart, and must not then repeat each other's numbers. A scramble's own bits stay.
        number = lax.convert_element_type(path + lax.shift_right_logical(path, np.uint64(32)), np.uint32)
        return [number, *self._words(keys, scramble, np.int32(0), Stream.START)[:2]]

    def _words(self, keys: Array, path: Array, group: Array, stream: Stream) -> list[Array]:
        words = (path, group, lax.shift_right_logical(path, np.uint64(32)), np.uint32(stream))
        # With the group second, four of the twenty multiplications do not change along a path.
        return philox([lax.convert_element_type(word, keys.dtype) for word in words], keys)

    def _normal_pair(self, radial: Array, angular: Array) -> tuple[Array, Array]:
        # All 32 bits reach the tail, out to 6.8 standard deviations.
        square = lax.log(radial.astype(self.dtype) * 2.0**-32 + 2.0**-33) * -2.0
        # A GPU's logarithm may land a rounding above 0.
        radius = lax.sqrt(square if self.wide_words else lax.abs(square))
        # The top bit picks a half circle, and the others the angle within it.
        turn = lax.bitcast_convert_type(lax.shift_left(angular, np.uint32(1)), np.int32).astype(self.dtype)
        radius = lax.select(lax.bitcast_convert_type(angular, np.int32) < 0, -radius, radius)
        angle = turn * (np.pi * 2.0**-32)
        if self.hardware_angles:
            return radius * lax.cos(angle), radius * lax.sin(angle)
        cosine, sine = _half_circle(self.dtype)
        square = angle * angle
        return radius * horner(square, cosine), radius * angle * horner(square, sine)


def uniform(word: Array, dtype: np.dtype) -> Array:
    """A word as a number strictly between 0 and 1."""
    if dtype == np.float32:
        return lax.shift_right_logical(word, np.uint32(9)).astype(np.int32).astype(dtype) * 2.0**-23 + 2.0**-24
    return word.astype(dtype) * 2.0**-32 + 2.0**-33


def golden_uniform(number: Array, shift: Array, dtype: np.dtype) -> Array:
    """A uniform for each path's number. As a shifted golden-ratio sequence, its error falls as 1 / paths."""
    return uniform(number * np.uint32(0x9E3779B9) + shift, dtype)


@functools.cache
def _half_circle(dtype: np.dtype) -> tuple[list[float], list[float]]:
    """cos(x) and sin(x)/x as polynomials in x^2, for |x| <= pi/2."""
    end = (np.pi / 2) ** 2
    return fit(lambda s: np.cos(s**0.5), 0, end, dtype), fit(lambda s: np.sin(s**0.5) / s**0.5, 0, end, dtype)
