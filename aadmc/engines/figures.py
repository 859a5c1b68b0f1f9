"""The layout of an engine's figures in one vector: the price, the gradient, then the headline Greeks."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.core.types import Array
from aadmc.engines.packing import Form, Packing
from aadmc.program.sections import mean_and_error


class Rounding(NamedTuple):
    """The error that no number of paths removes. It matters only to estimators that leave little else."""

    #: Of a figure's size.
    share: float = 0.0
    #: Whether identical paths hold a formula's result, rather than a payment that is certain.
    without_noise: bool = False

    def added_to(self, errors: Array, sizes: Array, is_open: Array = True) -> Array:
        """`is_open` is False for a contract that is decided."""
        xp = np if isinstance(errors, np.ndarray) else jnp
        return xp.hypot(errors, self.share * sizes * ((errors > 0) | (self.without_noise & is_open)))


EXACT = Rounding()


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


def summarise(padded: Form, values: Array, sums: Array, sizes: Array, rounding: Rounding = EXACT) -> Array:
    """Rows of figures and of their errors, from each section's sums of price and padded gradient."""
    means, errors = summary = mean_and_error(_with_headline(padded, values, sums), sizes)
    if not rounding.share:
        return summary
    # All paths share the rounding of the inputs, which moves the price. A Greek may be a small difference of terms.
    price = jnp.abs(means[0]) + jnp.nansum(jnp.abs(values * means[1 : 1 + len(values)])) / 8
    terms = jnp.append(price, price / jnp.maximum(jnp.abs(values), 1.0))[None]
    scales = jnp.abs(means) + (means != 0) * jnp.abs(_with_headline(padded, values, terms)[0])
    # What no vol can move is decided.
    vega = _headline(padded, values, means[1 : 1 + len(values)]).get("vega", 1.0)
    return jnp.stack([means, rounding.added_to(errors, scales / 2, jnp.any(vega != 0))])


def _with_headline(padded: Form, values: Array, sums: Array) -> Array:
    return jnp.concatenate([sums, *jax.tree.leaves(headline_of(padded, values, sums))], axis=1)


summarise_sums = jax.jit(mean_and_error)


@functools.lru_cache(maxsize=4096)
def given_figures(packing: Packing) -> tuple[Array, Form]:
    """The columns of a summary that are left once the padding is dropped, and the form of the headline."""
    headline = _headline_form(packing.padded)
    return np.concatenate([[0], 1 + packing.positions, 1 + packing.padded.size + np.arange(headline.size)]), headline


def padded_sums(packing: Packing, given: Array) -> Array:
    """Each section's sums of price and gradient, with zeros for the padding."""
    sums = np.zeros((len(given), 1 + packing.padded.size))
    sums[:, given_figures(packing)[0][: given.shape[1]]] = given
    return sums
