"""Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.types import Array

_ROUNDS = 10
_MULTIPLIERS = (np.uint64(0xD2511F53), np.uint64(0xCD9E8D57))
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def round_keys(key: Array) -> Array:
    """The two key words of each round, as uint32, for a uint64 key."""
    halves = jnp.stack([key, key >> np.uint64(32)]).astype(np.uint32)
    return halves + np.outer(np.arange(_ROUNDS), _KEY_STEPS).astype(np.uint32)


def philox(counter: Sequence[Array], keys: Array) -> list[Array]:
    """Four random uint32 words for four counter words and the `round_keys`. Needs JAX's 64-bit mode.

    The words may come as uint32, or in the low halves of uint64s, where vector units multiply them
    without shuffling. The result is the same.
    """
    a, b, c, d = counter
    flat = jnp.unstack(keys.ravel())
    for first, second in zip(flat[::2], flat[1::2], strict=True):
        high_a, low_a = _multiply(a, _MULTIPLIERS[0])
        high_c, low_c = _multiply(c, _MULTIPLIERS[1])
        a, b = lax.bitwise_xor(high_c, lax.bitwise_xor(b, first)), low_c
        c, d = lax.bitwise_xor(high_a, lax.bitwise_xor(d, second)), low_a
    return [lax.convert_element_type(x, np.uint32) for x in (a, b, c, d)]


def _multiply(x: Array, multiplier: np.uint64) -> tuple[Array, Array]:
    wide = lax.bitwise_and(x, np.uint64(2**32 - 1)) if x.dtype == np.uint64 else x.astype(np.uint64)
    product = lax.mul(wide, multiplier)
    high = lax.shift_right_logical(product, np.uint64(32))
    return lax.convert_element_type(high, x.dtype), lax.convert_element_type(product, x.dtype)
