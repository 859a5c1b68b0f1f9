"""Vanillas by formula, a row of strikes at a time, so that each row shares the work of its expiry."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.calibration.parameters import Parameters
from aadmc.calibration.pricers.pricer import Pricer, Valued, Vanillas
from aadmc.core.types import Array
from aadmc.engines.batches import in_chunks
from aadmc.engines.packing import Form
from aadmc.engines.platform import jit_quickly
from aadmc.market.vols import implied_vol

# One compiled shape serves any number of quotes.
_STRIKES_IN_A_ROW = 16
_ROWS = 8


class Row(NamedTuple):
    """Stands in for a `European` in a formula."""

    sign: Array
    strike: Array
    maturity: Array

    @property
    def payment_time(self) -> Array:
        return self.maturity


def curve_vols(row: Row, model: Any) -> Array:
    """A lognormal model's implied vols, which need no prices."""
    return implied_vol(model.vol, row.maturity) * jnp.ones_like(row.strike)


def by_formula(formula: Callable[[Any, Any], Array], vanillas: Vanillas, parameters: Parameters) -> Pricer:
    rows = [
        own[start : start + _STRIKES_IN_A_ROW]
        for own in (np.flatnonzero(vanillas.maturities == maturity) for maturity in np.unique(vanillas.maturities))
        for start in range(0, len(own), _STRIKES_IN_A_ROW)
    ]
    table = np.array([np.resize(row, _STRIKES_IN_A_ROW) for row in rows])
    places = np.unique(table, return_index=True)[1]
    terms = vanillas.signs[table], vanillas.strikes[table], vanillas.maturities[table[:, :1]]

    # Fields that stand still have no tangents at all, which halves both the compiling and the running.
    indices = [np.arange(span.start, span.stop) for span in parameters.form.spans()]
    moving = tuple(bool(np.isin(own, parameters.free).any()) for own in indices)
    columns = 1 + np.flatnonzero(np.isin(np.concatenate(list(itertools.compress(indices, moving))), parameters.free))
    compiled = _compiled(formula, parameters.form, moving)

    def value(numbers: Array) -> Valued:
        found = in_chunks(functools.partial(compiled, numbers), _ROWS, *terms).reshape(table.size, -1)[places]
        return Valued.of(found[:, 0], found[:, columns])

    return value


@functools.lru_cache(maxsize=32)
def _compiled(formula: Callable[[Any, Any], Array], form: Form, moving: tuple[bool, ...]) -> Callable[..., Array]:
    """Gives [row, strike, the value and then its derivative in each number of the moving leaves]."""

    def with_slopes(numbers: Array, signs: Array, strikes: Array, maturities: Array) -> Array:
        leaves = jax.tree.leaves(form.unpack(numbers))
        own = list(itertools.compress(leaves, moving))

        def values(vector: Array) -> tuple[Array, Array]:
            supply = iter(Form.of(own).unpack(vector))
            moved = [next(supply) if moves else leaf for leaf, moves in zip(leaves, moving, strict=True)]
            model = form.structure.unflatten(moved)
            found = jax.lax.map(lambda row: formula(row, model), Row(signs, strikes, maturities[:, 0]))
            return found, found

        slopes, found = jax.jacfwd(values, has_aux=True)(jnp.concatenate([leaf.ravel() for leaf in own]))
        return jnp.concatenate([found[..., None], slopes], axis=-1)

    return jit_quickly(with_slopes, level=2)
