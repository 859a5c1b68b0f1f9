"""The prices of a batch of options: their segments, from the last to the first."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aadmc.core.types import Array
from aadmc.engines.trees.lattice import Lattice, Segment
from aadmc.engines.trees.levels import Levels, cone
from aadmc.engines.trees.rolling import Settings, roll_back, roll_to_spot


def tree_prices(inputs: Any, anchor: Any, clocks: Array, settings: Settings, capacity: int) -> tuple[Array, Any]:
    """Each price, then whether it is exercised today and the spot after any dividend today.

    The arguments are those of `Lattice.plan`, with the options as first axis.
    """
    plan = functools.partial(Lattice.plan, steps=settings.steps, capacity=capacity)
    lattice, segments = jax.vmap(plan)(inputs, anchor, clocks)
    if segments.end.shape[1] == 1:
        only = _segment(segments, 0)
        waiting = roll_to_spot(settings, *_run_of(settings, lattice, only, only, None))
    else:
        waiting = _across_all(settings, lattice, segments)[:, len(lattice.offsets(settings.steps)) // 2]
    prices, exercised = jax.vmap(Lattice.price)(lattice, waiting)
    return prices, (exercised, lattice.spot)


def _segment(segments: Segment, index: Array) -> Segment:
    return jax.tree.map(lambda table: lax.dynamic_index_in_dim(table, index, 1, keepdims=False), segments)


def _run_of(
    settings: Settings, lattice: Lattice, segment: Segment, later: Segment, values: Array
) -> tuple[Array, Levels]:
    """A segment's last values and its levels, from the values at the start of the later one."""
    ends = jax.vmap(functools.partial(Lattice.last_values, steps=settings.steps))(lattice, segment, later, values)
    return ends, jax.vmap(functools.partial(Lattice.levels, steps=settings.steps))(lattice, segment)


def _across(
    settings: Settings, lattice: Lattice, segment: Segment, later: Segment, values: Array, index: Array
) -> Array:
    halves = jnp.where(index == 0, cone(settings.steps), values.shape[1] // 2)
    return roll_back(settings, *_run_of(settings, lattice, segment, later, values), halves)


def _sweep(settings: Settings, lattice: Lattice, segments: Segment, taped: bool) -> tuple[Array, Array]:
    """The values today and, if asked for, those that each segment started from."""
    (options, capacity), last = segments.end.shape, lattice.last.max()

    def step(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (values, tape), index = state, last - done
        pair = _segment(segments, index), _segment(segments, index + 1)
        return _across(settings, lattice, *pair, values, index), tape.at[index].set(values) if taped else None

    values = jnp.zeros((options, len(lattice.offsets(settings.steps))))
    return lax.fori_loop(0, last + 1, step, (values, jnp.zeros((capacity, *values.shape)) if taped else None))


# JAX cannot reverse a loop whose count is data, and the tables have room for many more dates than are live.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _across_all(settings: Settings, lattice: Lattice, segments: Segment) -> Array:
    return _sweep(settings, lattice, segments, taped=False)[0]


def _forward(settings: Settings, lattice: Lattice, segments: Segment) -> tuple[Array, Any]:
    values, tape = _sweep(settings, lattice, segments, taped=True)
    return values, (lattice, segments, tape)


def _backward(settings: Settings, kept: Any, weights: Array) -> tuple[Lattice, Segment]:
    lattice, segments, tape = kept

    def step(index: Array, state: Any) -> Any:
        weights, on_lattice, on_segments = state
        pair = _segment(segments, index), _segment(segments, index + 1)
        across = functools.partial(_across, settings, index=index)
        own, *on_pair, weights = jax.vjp(across, lattice, *pair, tape[index])[1](weights)
        for at, each in enumerate(on_pair):
            on_segments = _on_reals(lambda table, new, at=at: table.at[:, index + at].add(new), on_segments, each)
        return weights, _on_reals(jnp.add, on_lattice, own), on_segments

    sums = _on_reals(jnp.zeros_like, (lattice, segments))
    return lax.fori_loop(0, lattice.last.max() + 1, step, (weights, *sums))[1:]


def _on_reals(function: Callable[..., Array], first: Any, *rest: Any) -> Any:
    """`function` of the leaves that can have a derivative, and None for the others."""

    def apply(leaf: Array, *others: Array) -> Array:
        return function(leaf, *others) if leaf is not None and leaf.dtype == np.float64 else None

    return jax.tree.map(apply, first, *rest, is_leaf=lambda leaf: leaf is None)


_across_all.defvjp(_forward, _backward)
