"""Narrows a payoff's smoothing until the run itself shows no bias against the hard payoff.

A user may combine conditions in any way, and some ways (a square, a maximum, two levels close together)
leave a bias of the order of the width. The hard payoff on the same paths measures it closely.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.rules import InputError
from aadmc.core.smoothing import WIDTH_EXPONENT
from aadmc.core.types import Array, PyTree
from aadmc.program.sections import mean_and_error

# A bias counts if it is this many of its own standard errors, and these shares of the price's. The second
# is for the price's slope in the widths, which shows a bias in the Greeks where the price's happens to cancel.
_SIGNIFICANT = 3.0
_TOLERATED = np.array([0.25, 2.0])
# Any narrower, and too few paths would lie in a band for its Greeks to have an honest error bar.
_FEWEST_IN_BAND = 30

Run = Callable[[Array], tuple[Array, PyTree]]


@jax.jit
def _narrower(factor: Array, sums: Array, sizes: Array) -> Array:
    """The factor on the widths to try next: `factor` itself if it will do, or NaN if none will."""
    means, errors = mean_and_error(sums[:, [0, -2, -1]], sizes)
    bias, tolerated = abs(means[1:]), _TOLERATED * errors[0]
    biased = bias > jnp.maximum(_SIGNIFICANT * errors[1:], tolerated + 1e-6 * abs(means[0]))
    # Powers of two, so that nearby inputs get the same widths.
    wanted = factor * 2.0 ** jnp.minimum(jnp.floor(jnp.log2(jnp.where(biased, tolerated / bias, 1.0).min())), -1)
    least = _FEWEST_IN_BAND * sizes.sum() ** -(1 + WIDTH_EXPONENT)
    return jnp.where(biased.any(), jnp.where(factor > least, jnp.maximum(wanted, least), jnp.nan), factor)


def narrowed(run: Run, sizes: Array) -> tuple[float, tuple[Array, PyTree]]:
    """The factor on the widths that shows no bias, and the sums and result of `run` with it."""
    factor = 1.0
    while True:
        outcome = run(factor)
        following = float(_narrower(factor, outcome[0], sizes))
        if following == factor:
            return factor, outcome
        if not following < factor:
            raise InputError(
                "This Payoff's smoothing biases its price however narrow it is. A condition tests a quantity that can "
                "rest on its level: move the level off that value, or use more paths"
            )
        factor = following


def narrowed_in_jit(run: Run, sizes: Array) -> tuple[Array, PyTree]:
    """As `narrowed`, where nothing can be raised: the result is NaN instead."""

    def attempt(last: tuple[Array, Array, PyTree]) -> tuple[Array, Array, PyTree]:
        outcome = run(last[1])
        return last[1], _narrower(last[1], outcome[0], sizes), outcome

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, 1.0))
    _, following, outcome = lax.while_loop(
        lambda last: last[1] < last[0], attempt, (jnp.float64(2), jnp.float64(1), blank)
    )
    return jax.tree.map(lambda array: jnp.where(jnp.isnan(following), jnp.nan, array), outcome)
