"""`above` and `below`, and the means to run a function with something else in their place."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from aadmc.core.jaxprs import bind, interpret
from aadmc.core.rules import InputError
from aadmc.core.smoothing import smooth_step
from aadmc.core.types import Array, PyTree

condition = Primitive("aadmc_condition")
# Errors then name the line that calls `above`.
source_info_util.register_exclusion(__file__)


def above(value: Array, level: Array, width: Array = None) -> Array:
    """1 where `value` is above `level` and 0 where it is not, smoothed so that Greeks are right.

    In a `Payoff` the width is automatic. `width` sets the half-width yourself, in the units of `value`.
    Multiply conditions for "and", and take one from 1 for "not". Elsewhere this is the hard indicator.

    >>> float(above(101.0, 100.0))
    1.0
    """
    dtype = jnp.result_type(value, level, float)
    value, level = jnp.broadcast_arrays(jnp.asarray(value, dtype), jnp.asarray(level, dtype))
    return condition.bind(value, level) if width is None else smoothed(value - level, width)


def below(value: Array, level: Array, width: Array = None) -> Array:
    """`above` with its sides exchanged."""
    return above(level, value, width)


@jax.jit
def smoothed(distance: Array, width: Array) -> Array:
    return smooth_step(distance, width)


def _hard(value: Array, level: Array) -> Array:
    return (value > level).astype(value.dtype)


def _no_derivative(primals: Any, tangents: Any) -> Any:
    raise InputError("`above` and `below` have a derivative only in a Payoff, or with a `width`")


def _batched(operands: tuple[Array, Array], axes: tuple[int | None, int | None]) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    return condition.bind(*(batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True))), 0


condition.def_impl(_hard)
condition.def_abstract_eval(lambda value, level: value)
mlir.register_lowering(condition, mlir.lower_fun(_hard, multiple_results=False))
ad.primitive_jvps[condition] = _no_derivative
batching.primitive_batchers[condition] = _batched


def with_conditions(
    function: Callable[..., PyTree], decide: Callable[[int, Array, Array], Array], *args: PyTree
) -> PyTree:
    """`function(*args)`, with `decide(number, value, level)` in place of each automatic condition in turn."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    seen = 0

    def apply(equation: Any, operands: list[Array]) -> Any:
        nonlocal seen
        if equation.primitive is not condition:
            return bind(equation, operands)
        seen += 1
        return [decide(seen - 1, *operands).astype(equation.outvars[0].aval.dtype)]

    arrays = [jnp.asarray(leaf, aval.dtype) for leaf, aval in zip(jax.tree.leaves(args), jaxpr.in_avals, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(shapes), interpret(jaxpr, arrays, apply))
