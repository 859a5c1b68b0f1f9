"""Sobol points with Owen's nested scrambling, by a hash (Burley, "Practical hash-based Owen scrambling", 2020).

Digits are held in reverse, the leading one lowest, where sums and products carry each only to those after it.
"""

import functools
from typing import NamedTuple

import numpy as np
from jax import lax

from aadmc.core.normal import quantile
from aadmc.core.types import Array

_WORD = np.uint32


class Point(NamedTuple):
    """Which point of a sequence a path takes, and the two random words that scramble the sequence. All are uint32."""

    number: Array
    first_key: Array
    second_key: Array

    def words(self, directions: Array, first: Array, count: int, jitter: Array = None) -> Array:
        """Coordinates from dimension `first` on, as shares of 2^32. `jitter` masks a shift of the whole sequence."""
        rows = lax.dynamic_slice_in_dim(directions, first, count, allow_negative_indices=False).astype(_WORD)
        to_top = 31 - np.arange(rows.shape[1], dtype=_WORD)
        is_set = ((self.number << to_top).astype(np.int32) >> 31).astype(_WORD)
        digits = lax.reduce_xor(rows & is_set, (1,))
        factor = _mixed(self.first_key + (first + np.arange(count, dtype=np.int32)).astype(_WORD) * _WORD(0x9E3779B9))
        offset = _mixed(factor ^ self.second_key)
        digits ^= digits * _WORD(0x3D20ADEA)
        digits = (digits + offset) * (factor | 1)
        digits ^= digits * _WORD(0x05526C56)
        digits ^= digits * _WORD(0x53A22864)
        return _reversed(digits) if jitter is None else _reversed(digits) + ((factor >> 1) & jitter.astype(_WORD))


def normal(word: Array, dtype: np.dtype) -> Array:
    """The normal at a word's quantile. All 32 bits reach both tails."""
    below, above = (each.astype(dtype) * 2.0**-32 + 2.0**-33 for each in (word, ~word))
    return quantile(below, above)


def _mixed(word: Array) -> Array:
    """MurmurHash3's finaliser."""
    word = (word ^ (word >> 16)) * _WORD(0x85EBCA6B)
    word = (word ^ (word >> 13)) * _WORD(0xC2B2AE35)
    return word ^ (word >> 16)


def _reversed(word: Array) -> Array:
    for shift, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        word = ((word >> shift) & _WORD(mask)) | ((word & _WORD(mask)) << shift)
    return (word >> 16) | (word << 16)


@functools.cache
def direction_numbers(dimensions: int, bits: int) -> Array:
    """SciPy's direction numbers for the first 2^bits points, as int32 `[dimension, bit]`, their digits reversed."""
    # Importing this takes longer than most runs.
    from scipy.stats import qmc

    sequence, rows = qmc.Sobol(dimensions, scramble=False), []
    for bit in range(bits):
        # In SciPy's Gray-code order, this point is one direction number alone.
        sequence.fast_forward(2 ** (bit + 1) - 1 - sequence.num_generated)
        rows.append(sequence.random(1)[0])
    return _reversed((np.stack(rows, axis=1) * 2.0**32).astype(_WORD)).astype(np.int32)
