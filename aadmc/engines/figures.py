"""The layout of an engine's figures in one vector: the price, the gradient, then the headline Greeks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.packing import Form, Packing
from aadmc.program.sections import mean_and_error


@functools.lru_cache(maxsize=1024)
def _headline_form(padded: Form) -> Form:
    """The names and shapes of the model's headline Greeks."""
    with jax.enable_x64(True):
        vector = jax.ShapeDtypeStruct((padded.size,), np.float64)
        return Form.of(jax.eval_shape(functools.partial(_headline, padded), vector, vector))


def _headline(padded: Form, values: Array, gradient: Array) -> dict[str, Array]:
    return padded.unpack(values)[1].headline(padded.unpack(gradient)[1])


@functools.partial(jax.jit, static_argnums=0)
def headline_of(padded: Form, values: Array, sums: Array) -> dict[str, Array]:
    """Each section's headline Greeks, each with its entries in a row, from its sums of price and padded gradient."""
    return jax.vmap(lambda gradient: jax.tree.map(jnp.ravel, _headline(padded, values, gradient)))(sums[:, 1:])


@functools.partial(jax.jit, static_argnums=0)
def headline_slopes(padded: Form, values: Array) -> dict[str, Array]:
    """For each entry of each headline Greek, the direction in the padded inputs along which it is the slope."""
    return jax.jacrev(lambda gradient: jax.tree.map(jnp.ravel, _headline(padded, values, gradient)))(values)


def summarise(padded: Form, values: Array, sums: Array, sizes: Array) -> Array:
    """Rows of figures and of their errors, from each section's sums of price and padded gradient."""
    return mean_and_error(jnp.concatenate([sums, *jax.tree.leaves(headline_of(padded, values, sums))], axis=1), sizes)


@functools.lru_cache(maxsize=4096)
def given_figures(packing: Packing) -> tuple[Array, Form]:
    """The columns of a summary that are left once the padding is dropped, and the form of the headline."""
    headline = _headline_form(packing.padded)
    return np.concatenate([[0], 1 + packing.positions, 1 + packing.padded.size + np.arange(headline.size)]), headline
