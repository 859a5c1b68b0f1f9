"""Backward induction in plain JAX, a whole level of a whole batch at a time. It runs on any device."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aadmc.core.types import Array
from aadmc.engines.trees.exercise import gain_and_cost, premium
from aadmc.engines.trees.levels import MARGIN, Levels, Rights


def roll_back(values: Array, levels: Levels, most_steps: int) -> Array:
    """The values at level 0, from those at each option's last level."""
    pairs = _pairs(levels)
    return lax.fori_loop(0, pairs, lambda done, values: _at(pairs - 1 - done, values, levels), values)


def pull_back(values: Array, levels: Levels, most_steps: int, weights: Array) -> tuple[Array, Rights | None]:
    """The gradient of the weighted sum of `roll_back`, in `values` and in the rights."""
    pairs, rights = _pairs(levels), levels.rights
    if rights is None:
        # With no exercise a step is linear, so its transpose needs no values.
        def transposed(pair: Array, weights: Array) -> Array:
            return jax.vjp(lambda values: _at(pair, values, levels), values)[1](weights)[0]

        return lax.fori_loop(0, pairs, transposed, weights), None

    def record(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        tape, values = state
        return tape.at[pairs - 1 - done].set(values), _at(pairs - 1 - done, values, levels)

    def replay(pair: Array, state: tuple[Array, Rights]) -> tuple[Array, Rights]:
        weights, sums = state
        step = functools.partial(_two_steps, pair, levels)
        weights, own = jax.vjp(step, tape[pair], _rights_of(pair, rights))[1](weights)
        added = jax.tree.map(jnp.add, _rights_of(pair, sums), own)
        tables = {
            name: lax.dynamic_update_slice_in_dim(getattr(sums, name), getattr(added, name), 2 * pair, axis=1)
            for name in ("received", "paid")
        }
        return weights, added._replace(**tables)

    tape = lax.fori_loop(0, pairs, record, (jnp.zeros(((most_steps + 1) // 2, *values.shape)), values))[0]
    return lax.fori_loop(0, pairs, replay, (weights, jax.tree.map(jnp.zeros_like, rights)))


def _pairs(levels: Levels) -> Array:
    return (levels.steps.max() + 1) // 2


def _rights_of(pair: Array, rights: Any) -> Any:
    """The rights with only the three levels that a pair of steps touches."""
    if rights is None:
        return None
    received, paid = (lax.dynamic_slice_in_dim(table, 2 * pair, 3, axis=1) for table in rights[:2])
    return rights._replace(received=received, paid=paid)


def _at(pair: Array, values: Array, levels: Levels) -> Array:
    return _two_steps(pair, levels, values, _rights_of(pair, levels.rights))


def _two_steps(pair: Array, levels: Levels, values: Array, rights: Rights | None) -> Array:
    for odd in (1, 0):
        if odd:
            outside = values[:, :1] + (values[:, :1] - values[:, 1:2]) * levels.edges[:, :1]
            earlier = (jnp.concatenate([outside, values[:, :-1]], axis=1) + values) / 2
        else:
            outside = values[:, -1:] + (values[:, -1:] - values[:, -2:-1]) * levels.edges[:, 1:]
            earlier = (values + jnp.concatenate([values[:, 1:], outside], axis=1)) / 2
        if rights is not None:
            received, paid = (table[:, odd : odd + 2, None] for table in rights[:2])
            later = received[:, 1], paid[:, 1] * rights.growth[:, odd, None]
            gain, cost = gain_and_cost(earlier, rights.nodes[:, MARGIN:-MARGIN], received[:, 0], paid[:, 0], *later)
            earlier += premium(gain, cost, rights.taper[:, None])
        values = jnp.where((2 * pair + odd < levels.steps)[:, None], earlier, values)
    return values
