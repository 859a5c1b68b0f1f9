"""A tile's outputs, and the first one's adjoints in the `wanted` slots.

`directions` are the wanted slots that the steps read. The rest are read only when a path finishes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from aadmc.backends.xla.tile import Data, Tile
from aadmc.core.types import Array, PyTree

Floats = dict[int, Array]


def _floats(state: list[Array]) -> Floats:
    return {at: leaf for at, leaf in enumerate(state) if leaf.dtype.kind == "f"}


def _in_floats(function: Callable[..., Any], data: Data, state: list[Array]) -> Callable[[Data, Floats], Any]:
    """`function(data, state)` as one of some of the data and of the state's floats."""
    return lambda some, floats: function(data | some, [floats.get(at, leaf) for at, leaf in enumerate(state)])


def _finish(tile: Tile, data: Data, state: list[Array], valid: Array, wanted: list[int]) -> tuple[Any, Data, Floats]:
    outputs, pull_back = jax.vjp(_in_floats(tile.finish, data, state), {at: data[at] for at in wanted}, _floats(state))
    return outputs, *pull_back([valid.astype(tile.program.dtype), *map(jnp.zeros_like, outputs[1:])])


def by_tangents(tile: Tile, data: Data, valid: Array, wanted: list[int], directions: list[int]) -> tuple[Any, Data]:
    """Carry one tangent forwards for each direction. Each must be a single number."""

    def push(function: Callable[..., Any], state: list[Array], tangents: list[Floats]) -> PyTree:
        def moved(data: Data, state: list[Array]) -> tuple[Floats, list[Array]]:
            result = function(data, state)
            return _floats(result), result

        pushed = [
            jax.jvp(
                _in_floats(moved, data, state),
                ({at: data[at]}, _floats(state)),
                ({at: jnp.ones_like(data[at])}, tangent),
                has_aux=True,
            )
            for at, tangent in zip(directions, tangents, strict=True)
        ]
        return pushed[0][2] if pushed else function(data, state), [each[1] for each in pushed]

    def advance(block: Array, carry: PyTree) -> PyTree:
        noise = tile.noise(block)
        return push(lambda data, state: tile.advance(tile.rows(data, block), state, noise, block), *carry)

    first = push(lambda data, _: tile.start(data), [], [{} for _ in directions])
    state, tangents = lax.fori_loop(0, tile.blocks, advance, first)
    outputs, adjoints, seed = _finish(tile, data, state, valid, wanted)
    for at, tangent in zip(directions, tangents, strict=True):
        adjoints[at] += sum((seed[leaf] * tangent[leaf]).sum() for leaf in seed)
    return outputs, adjoints


def by_reverse_sweep(
    tile: Tile, data: Data, valid: Array, wanted: list[int], directions: list[int]
) -> tuple[Any, Data]:
    """Keep the state at the start of each block, then pull back through the blocks in reverse."""
    length = tile.style.block_steps

    def kept(state: list[Array], noise: PyTree) -> PyTree:
        # A CPU reads the draws back faster than it makes them. A GPU does not.
        return state, noise if tile.style.on_cpu else None

    def forward(block: Array, carry: PyTree) -> PyTree:
        (state, tape), noise = carry, tile.noise(block)
        tape = jax.tree.map(lambda t, x: lax.dynamic_update_index_in_dim(t, x, block, 0), tape, kept(state, noise))
        return tile.advance(tile.rows(data, block), state, noise, block), tape

    def backward(turn: Array, carry: tuple[Data, Floats]) -> tuple[Data, Floats]:
        (adjoints, seed), block = carry, tile.blocks - 1 - turn
        state, noise = jax.tree.map(lambda t: lax.dynamic_index_in_dim(t, block, 0, keepdims=False), tape)
        noise, rows = noise or tile.noise(block), tile.rows(data, block)
        advance = _in_floats(lambda data, state: _floats(tile.advance(data, state, noise, block)), rows, state)
        more, seed = jax.vjp(advance, {at: rows[at] for at in directions}, _floats(state))[1](seed)
        total = jax.tree.map(jnp.add, tile.rows(adjoints, block), more)
        for at in tile.style.per_step.intersection(directions):
            total[at] = lax.dynamic_update_slice_in_dim(adjoints[at], total[at], block * length, 0)
        return total, seed

    first = tile.start(data)
    entry = jax.eval_shape(lambda: kept(first, tile.noise(tile.blocks)))
    tape = jax.tree.map(lambda x: lax.empty((tile.program.capacity // length, *x.shape), x.dtype), entry)
    last, tape = lax.fori_loop(0, tile.blocks, forward, (first, tape))
    outputs, adjoints, seed = _finish(tile, data, last, valid, wanted)
    swept, seed = lax.fori_loop(0, tile.blocks, backward, ({at: adjoints[at] for at in directions}, seed))
    from_start = jax.vjp(lambda some: _floats(tile.start(data | some)), {at: data[at] for at in directions})[1](seed)[0]
    return outputs, adjoints | jax.tree.map(jnp.add, swept, from_start)
