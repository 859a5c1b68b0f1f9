"""A run of steps as a differentiable function, on the CPU's kernels or in plain JAX."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aadmc.backends.fused import host
from aadmc.core.types import Array
from aadmc.engines.trees import induction
from aadmc.engines.trees.kernel import Shape, kernel_for
from aadmc.engines.trees.levels import Levels, Rights, cone


class Settings(NamedTuple):
    steps: int
    #: "fused" or "xla".
    backend: str


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def roll_back(settings: Settings, values: Array, levels: Levels, halves: Array) -> Array:
    """The values at level 0. Only `halves[i]` nodes on each side of the centre of level i need be right."""
    if settings.backend == "xla":
        return induction.roll_back(values, levels, settings.steps)
    return _launch(settings, values, levels, halves, None)[0]


def _forward(settings: Settings, *arguments: Any) -> tuple[Array, Any]:
    return roll_back(settings, *arguments), arguments


def _backward(settings: Settings, arguments: Any, weights: Array) -> tuple[Array, Levels, None]:
    values, levels, halves = arguments
    if settings.backend == "xla":
        on_values, on_rights = induction.pull_back(values, levels, settings.steps, weights)
    else:
        rows, shape = _launch(settings, values, levels, halves, weights)
        parts = {name: rows[:, shape.starts()[name] :][:, :size] for name, size in shape.parts}
        on_values, on_rights = parts["values"], None
        if levels.rights is not None:
            on_rights = Rights(*(parts[name].reshape(each.shape) for name, each in levels.rights._asdict().items()))
    return on_values, Levels(None, None, on_rights), None


roll_back.defvjp(_forward, _backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def roll_to_spot(settings: Settings, values: Array, levels: Levels) -> Array:
    """The middle node of level 0. As the weights are known beforehand, one run gives the value and its adjoint."""
    return roll_back(settings, values, levels, cone(settings.steps))[:, values.shape[1] // 2]


def _spot_forward(settings: Settings, values: Array, levels: Levels) -> tuple[Array, Any]:
    weights = jnp.zeros_like(values).at[:, values.shape[1] // 2].set(1.0)
    on_values, on_levels, _ = _backward(settings, (values, levels, cone(settings.steps)), weights)
    # The value is homogeneous in the amounts, so it is their sum, each weighted by its slope.
    pairs = [(values, on_values)]
    if levels.rights is not None and on_levels.rights is not None:
        pairs += zip(levels.rights[:2], on_levels.rights[:2], strict=True)
    return sum((amounts * slopes).sum(axis=1) for amounts, slopes in pairs), (on_values, on_levels)


def _spot_backward(settings: Settings, slopes: Any, weights: Array) -> Any:
    return jax.tree.map(lambda slope: slope * jnp.expand_dims(weights, range(1, slope.ndim)), slopes)


roll_to_spot.defvjp(_spot_forward, _spot_backward)


def _launch(settings: Settings, values: Array, levels: Levels, halves: Array, weights: Array) -> tuple[Array, Shape]:
    options, width = values.shape
    parts = {"values": values, "edges": levels.edges} | ({} if levels.rights is None else levels.rights._asdict())
    if weights is not None:
        parts["weights"] = weights
    parts = {name: part.reshape(options, -1) for name, part in parts.items()}
    shape = Shape(settings.steps, width, tuple((name, part.shape[1]) for name, part in parts.items()))
    compiled, scratch = kernel_for(shape, weights is not None)
    effort = jnp.minimum(levels.steps.astype(np.int64).sum() * width // 4, 2**31 - 1)
    integers = jnp.concatenate([effort[None], halves, levels.steps]).astype(np.int32)
    reals = jnp.concatenate(list(parts.values()), axis=1)
    return host.launch(
        compiled, reals, integers, (options, width if weights is None else reals.shape[1]), scratch
    ), shape
